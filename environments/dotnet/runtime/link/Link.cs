// One link to a router: turns its frames into calls, and their responses into frames.
// Whoever uses it holds the event loop's lock.
using System.Net.Sockets;
using System.Text;

namespace Fissile;

sealed class Link
{
    /// <summary>Answers beyond this size gain nothing from sharing a write.</summary>
    private const int BatchBytes = 64 * 1024;

    public readonly Runtime Runtime;
    public readonly FrameWriter Writer;
    public readonly Pace Pace = new();
    public readonly int Descriptor;

    private readonly Socket socket;
    private readonly FrameReader reader;
    private readonly Dictionary<uint, Call> calls = [];
    private readonly TaskCompletionSource finished =
        new(TaskCreationOptions.RunContinuationsAsynchronously);

    private string constants = "";
    private bool isClosed;

    public Link(Socket socket, byte[] received, Runtime runtime)
    {
        this.socket = socket;
        socket.Blocking = false;
        Descriptor = (int)socket.Handle;
        Runtime = runtime;
        reader = new FrameReader(socket, received);
        Writer = new FrameWriter(socket);
        Writer.Write(Accepted);
        Writer.Flush();
    }

    public static ReadOnlySpan<byte> Accepted => "HTTP/1.1 101 Switching Protocols\r\n"u8
        + "Connection: Upgrade\r\nUpgrade: fissile-mux/1\r\n\r\n"u8;

    /// <summary>Completes when the link has closed and its calls have ended.</summary>
    public Task Finished => finished.Task;

    public bool IsIdle => calls.Count == 0 && Writer.Unsent == 0;

    /// <returns>False if the router has closed the link.</returns>
    public bool Receive() => reader.Receive();

    /// <summary>Acts on the frames that have been received, up to the next call.</summary>
    /// <exception cref="InvalidDataException">A frame breaks the rules.</exception>
    public Call? NextCall()
    {
        while (reader.TryRead(out FrameHeader header, out ReadOnlySpan<byte> payload))
        {
            switch (header.Type)
            {
                case FrameType.Call:
                    Request request = Parse(payload, header.Count);
                    var call = new Call(this, header.Call, header.Flags, request);
                    if (calls.TryAdd(call.Number, call)) return call;
                    throw new InvalidDataException($"Call {call.Number} has not ended.");
                case FrameType.Constants:
                    constants = Lines(payload);
                    break;
                case FrameType.Window or FrameType.Cancel:
                    if (!calls.TryGetValue(header.Call, out Call? open)) break;
                    if (header.Type == FrameType.Cancel) open.IsCancelled = true;
                    else open.Window += header.Count;
                    if (open.Response is not null) Write(open, FrameType.Data);
                    break;
                default:
                    throw new InvalidDataException($"A frame has the type {header.Type}.");
            }
        }
        return null;
    }

    public void Answer(Call call, Response response)
    {
        call.Response = response;
        Write(call, FrameType.Answer);
    }

    /// <summary>Writes a frame that has no payload.</summary>
    public void Signal(Call call, FrameType type)
    {
        if (!isClosed) Writer.Write(new FrameHeader { Call = call.Number, Type = type });
        if (type != FrameType.Begin) End(call);
    }

    /// <returns>Whether nothing is left to write.</returns>
    public bool Flush()
    {
        if (isClosed) return true;
        Writer.Flush();
        return !Writer.IsBlocked;
    }

    public void Close()
    {
        Flush();
        isClosed = true;
        socket.Dispose();
        foreach (Call call in calls.Values)
        {
            call.IsCancelled = true;
            if (call.Response is not null) End(call);
        }
        if (calls.Count == 0) finished.TrySetResult();
    }

    private Request Parse(ReadOnlySpan<byte> payload, uint headBytes)
    {
        if (headBytes > payload.Length) throw new InvalidDataException("A head exceeds its frame.");
        ReadOnlySpan<byte> head = payload[..(int)headBytes];
        int space = head.IndexOf((byte)' ');
        int end = head.IndexOf("\r\n"u8);
        if (space < 0 || end < space) throw new InvalidDataException("A call has no target.");
        string method = Encoding.UTF8.GetString(head[..space]);
        string target = Encoding.UTF8.GetString(head[(space + 1)..end]);
        var request = new Request(method, target, Lines(head[(end + 2)..]), constants);
        if (payload.Length > head.Length)
        {
            request.Content = new MemoryStream(payload.Length - head.Length);
            request.Content.Write(payload[head.Length..]);
            request.Content.Position = 0;
        }
        return request;
    }

    private static string Lines(ReadOnlySpan<byte> bytes) =>
        bytes.IsEmpty || bytes.EndsWith("\r\n"u8)
            ? Encoding.UTF8.GetString(bytes)
            : throw new InvalidDataException("A header line has no end.");

    /// <summary>Writes as much of the response as the window allows, in ANSWER or DATA.</summary>
    private void Write(Call call, FrameType type)
    {
        if (call.IsCancelled)
        {
            Signal(call, FrameType.Reset);
            return;
        }
        Response response = call.Response!;
        ReadOnlySpan<byte> body = call.Request.Method == "HEAD" ? default : response.Body.Span;
        while (!call.HasEnded && (type == FrameType.Answer || call.Window > 0))
        {
            long most = Math.Min(call.Window, FrameHeader.MaxPayload / 2);
            int size = (int)Math.Min(body.Length - call.Written, most);
            bool isLast = call.Written + size == body.Length;
            var header = new FrameHeader
            {
                Call = call.Number,
                Type = type,
                Flags = isLast ? FrameFlags.End : FrameFlags.None,
                Status = (ushort)(type == FrameType.Answer ? response.Status : 0),
            };
            string head = type == FrameType.Answer ? response.Head(before: "", after: "") : "";
            Writer.Write(header, head, body.Slice(call.Written, size));
            call.Written += size;
            call.Window -= size;
            type = FrameType.Data;
            if (isLast) End(call);
        }
        if (Writer.Unsent >= BatchBytes && !Writer.IsBlocked) Writer.Flush();
    }

    private void End(Call call)
    {
        call.HasEnded = true;
        call.Response?.Release();
        calls.Remove(call.Number);
        if (isClosed && calls.Count == 0) finished.TrySetResult();
    }
}
