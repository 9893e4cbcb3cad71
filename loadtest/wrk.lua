-- Arguments: the bytes to POST (0 for GET), and a file of paths to ask for in turn (optional).

local requests, turn = {}, 0

function init(args)
  local size = tonumber(args[1])
  if size > 0 then
    wrk.method = "POST"
    wrk.headers["Content-Type"] = "application/octet-stream"
    wrk.body = string.rep("x", size)
  end
  if args[2] then
    for path in io.lines(args[2]) do
      requests[#requests + 1] = wrk.format(nil, path)
    end
    -- Defined only here: without it, wrk sends one prepared request and never calls Lua.
    request = function()
      turn = turn % #requests + 1
      return requests[turn]
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"requests": %d, "duration_us": %d, "p50_us": %d, "p99_us": %d, '
      .. '"bad_statuses": %d, "socket_errors": %d}\n',
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.status, errors.connect + errors.read + errors.write + errors.timeout))
end
