// A request from either transport. Its headers stay text until somebody asks for them.
using System.Net;
using Fission.DotNet.Common;

namespace Fissile;

/// <param name="lines">"name: value" and CRLF for each header.</param>
/// <param name="constants">More of those, which all calls on a link share.</param>
sealed class Request(string method, string target, string lines, string constants = "") : IRequest
{
    private const string ParameterPrefix = "X-Fission-Params-";
    private const StringComparison AnyCase = StringComparison.OrdinalIgnoreCase;

    public string Method => method;
    public string Target => target;
    public string Path => target.IndexOf('?') is >= 0 and int end ? target[..end] : target;

    /// <summary>Null if the request has no body.</summary>
    public MemoryStream? Content { get; set; }

    /// <summary>When its function returned, by Environment.TickCount64.</summary>
    public long EndedAt { get; set; } = long.MaxValue;

    /// <summary>A header's value. Those of a repeated name are joined.</summary>
    public string? this[string name] => Find(constants, name, Find(lines, name, null));

    /// <summary>The header lines, in order.</summary>
    public IEnumerable<(string Name, string Value)> Fields()
    {
        foreach (string text in (string[])[lines, constants])
        {
            for (int start = 0, end; (end = text.IndexOf('\n', start)) >= 0; start = end + 1)
            {
                int colon = text.IndexOf(':', start, end - start);
                if (colon >= 0) yield return (text[start..colon], Value(text, colon, end));
            }
        }
    }

    public Dictionary<string, string> Headers() => HeadersAfter("");

    public Dictionary<string, string> Parameters() => HeadersAfter(ParameterPrefix);

    /// <summary>Strings by name, with the values of a repeated name joined by commas.</summary>
    public Dictionary<string, object> Query()
    {
        Dictionary<string, object> query = new(StringComparer.OrdinalIgnoreCase);
        int end = target.IndexOf('?');
        while (end >= 0 && end < target.Length)
        {
            int start = end + 1;
            if ((end = target.IndexOf('&', start)) < 0) end = target.Length;
            if (end == start) continue;
            int equals = target.IndexOf('=', start, end - start);
            string name = WebUtility.UrlDecode(target[start..(equals < 0 ? end : equals)]);
            string value = equals < 0 ? "" : WebUtility.UrlDecode(target[(equals + 1)..end]);
            if (!query.TryAdd(name, value)) query[name] = $"{query[name]},{value}";
        }
        return query;
    }

    public Stream Body() => Content ?? new MemoryStream();

    /// <summary>The headers whose names have a prefix, by the rest of their names.</summary>
    private Dictionary<string, string> HeadersAfter(string prefix)
    {
        int count = prefix == "" ? lines.AsSpan().Count('\n') + constants.AsSpan().Count('\n') : 0;
        Dictionary<string, string> headers = new(count, StringComparer.OrdinalIgnoreCase);
        foreach ((string name, string value) in Fields())
        {
            if (!name.StartsWith(prefix, AnyCase)) continue;
            string key = name[prefix.Length..];
            if (!headers.TryAdd(key, value)) headers[key] = Join(name, headers[key], value);
        }
        return headers;
    }

    private static string? Find(string text, string name, string? found)
    {
        for (int start = 0, end; (end = text.IndexOf('\n', start)) >= 0; start = end + 1)
        {
            int colon = start + name.Length;
            if (colon < end && text[colon] == ':'
                && text.AsSpan(start, name.Length).Equals(name, AnyCase))
            {
                found = Join(name, found, Value(text, colon, end));
            }
        }
        return found;
    }

    private static string Value(string text, int colon, int end) =>
        text.AsSpan(colon + 1, end - colon - 1).Trim(" \t\r").ToString();

    private static string Join(string name, string? earlier, string value) =>
        earlier is null ? value : earlier + (name.Equals("Cookie", AnyCase) ? "; " : ",") + value;
}

/// <summary>A request on an HTTP connection, and what only the runtime may know of it.</summary>
/// <param name="CallKey">X-Fissile-Key.</param>
/// <param name="LinkKey">X-Fissile-Mux.</param>
sealed record HttpRequest(
    Request Request, IPAddress Peer, bool KeepAlive, string? CallKey, string? LinkKey);
