// Parses the requests on a connection, within the limits on their size.
using System.Globalization;
using System.Net;
using System.Net.Sockets;
using System.Text;

namespace Fissile;

sealed class RequestReader(NetworkStream stream, IPAddress peer)
{
    /// <summary>64 KiB from the client, and room for what the router adds.</summary>
    private const int MaxHeadBytes = 80 * 1024;

    /// <summary>Kestrel's default, and so the limit on Fission.</summary>
    private const int MaxBodyBytes = 30_000_000;

    private const StringComparison AnyCase = StringComparison.OrdinalIgnoreCase;
    private static readonly byte[] Continue = "HTTP/1.1 100 Continue\r\n\r\n"u8.ToArray();

    private byte[] buffer = new byte[8192];
    private int start;
    private int end;

    /// <summary>How many more bytes of lines the head, or a chunk's framing, may have.</summary>
    private int allowance;

    /// <summary>What has come behind the last request.</summary>
    public byte[] Unread => buffer[start..end];

    /// <returns>Null if the client has closed the connection.</returns>
    public async ValueTask<HttpRequest?> ReadHead(CancellationToken giveUp)
    {
        if (start == end && !await Fill(giveUp)) return null;
        allowance = MaxHeadBytes;
        string line;
        while ((line = await ReadLine(giveUp)) == "") { }
        if (line.Split(' ') is not [var method, [_, ..] target, var version]
            || !IsToken(method) || version is not ("HTTP/1.1" or "HTTP/1.0"))
        {
            throw new Refusal(400, "The request line is not that of HTTP/1.1.");
        }
        var lines = new StringBuilder();
        string? callKey = null, linkKey = null;
        while ((line = await ReadLine(giveUp)) != "")
        {
            if (line.Split(':', 2) is not [var name, var value] || !IsToken(name))
            {
                throw new Refusal(400, "A header line is malformed.");
            }
            if (name.Equals("X-Fissile-Key", AnyCase)) callKey = value.Trim(' ', '\t');
            else if (name.Equals("X-Fissile-Mux", AnyCase)) linkKey = value.Trim(' ', '\t');
            else lines.Append(line).Append("\r\n");
        }
        var request = new Request(method, target, lines.ToString());
        bool closes = version != "HTTP/1.1"
            || (request["Connection"] ?? "").Contains("close", AnyCase);
        return new HttpRequest(request, peer, !closes, callKey, linkKey);
    }

    public async ValueTask ReadBody(Request request)
    {
        string? coding = request["Transfer-Encoding"];
        string? stated = request["Content-Length"];
        if (coding is null && stated is null) return;
        if (coding is not null && stated is not null)
        {
            throw new Refusal(400, "The request has both Content-Length and Transfer-Encoding.");
        }
        if (coding is not null && !coding.Equals("chunked", AnyCase))
        {
            throw new Refusal(501, "The only Transfer-Encoding that is understood is chunked.");
        }
        var body = new MemoryStream();
        int length = stated is null ? 0 : Size(stated, NumberStyles.None, body);
        if ("100-continue".Equals(request["Expect"], AnyCase)) await stream.WriteAsync(Continue);
        body.Capacity = length;
        await (coding is null ? Copy(length, body) : CopyChunks(body));
        body.Position = 0;
        request.Content = body;
    }

    private async ValueTask CopyChunks(MemoryStream body)
    {
        while (true)
        {
            allowance = MaxHeadBytes;
            string line = await ReadLine(default);
            int size = Size(line.Split(';')[0].TrimEnd(), NumberStyles.AllowHexSpecifier, body);
            if (size == 0) break;
            await Copy(size, body);
            if (await ReadLine(default) != "") throw new Refusal(400, "A chunk is too long.");
        }
        // Trailers have no place in a function's context.
        while (await ReadLine(default) != "") { }
    }

    private static int Size(string text, NumberStyles style, MemoryStream body)
    {
        if (!ulong.TryParse(text, style, CultureInfo.InvariantCulture, out ulong size))
        {
            throw new Refusal(400, "The length of the body or of a chunk is not a number.");
        }
        if (size > (ulong)(MaxBodyBytes - body.Length))
        {
            throw new Refusal(413, $"The body is larger than {MaxBodyBytes} bytes.");
        }
        return (int)size;
    }

    private async ValueTask Copy(int count, MemoryStream body)
    {
        while (count > 0)
        {
            if (start == end && !await Fill(default)) throw new EndOfStreamException();
            int piece = Math.Min(count, end - start);
            body.Write(buffer, start, piece);
            start += piece;
            count -= piece;
        }
    }

    private async ValueTask<string> ReadLine(CancellationToken giveUp)
    {
        int length;
        while ((length = buffer.AsSpan(start, end - start).IndexOf("\r\n"u8)) < 0
            && end - start < allowance)
        {
            if (!await Fill(giveUp)) throw new EndOfStreamException();
        }
        if (length < 0 || (allowance -= length + 2) < 0)
        {
            throw new Refusal(431, $"The headers are larger than {MaxHeadBytes} bytes.");
        }
        if (buffer.AsSpan(start, length).IndexOfAny("\r\n\0"u8) >= 0)
        {
            throw new Refusal(400, "A line of the request holds a control character.");
        }
        string line = Encoding.UTF8.GetString(buffer, start, length);
        start += length + 2;
        return line;
    }

    private async ValueTask<bool> Fill(CancellationToken giveUp)
    {
        Array.Copy(buffer, start, buffer, 0, end - start);
        (start, end) = (0, end - start);
        if (end == buffer.Length) Array.Resize(ref buffer, 2 * end);
        int count;
        try
        {
            count = await stream.ReadAsync(buffer.AsMemory(end), giveUp);
        }
        catch (OperationCanceledException) when (stream.DataAvailable)
        {
            // A request that has arrived is in flight, even if the runtime is stopping.
            count = await stream.ReadAsync(buffer.AsMemory(end));
        }
        end += count;
        return count > 0;
    }

    private static bool IsToken(string text)
    {
        foreach (char c in text)
        {
            if (!char.IsAsciiLetterOrDigit(c) && !"!#$%&'*+-.^_`|~".Contains(c)) return false;
        }
        return text != "";
    }
}
