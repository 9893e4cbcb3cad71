// An answer, and its form on the wire.
using System.Net;

namespace Fissile;

/// <param name="lines">"name: value" and CRLF for each header.</param>
sealed class Response(int status, string lines, PooledBuffer body)
{
    public const string PlainText = "Content-Type: text/plain; charset=utf-8\r\n";
    public const string Html = "Content-Type: text/html; charset=utf-8\r\n";
    public const string Json = "Content-Type: application/json; charset=utf-8\r\n";
    public const string Binary = "Content-Type: application/octet-stream\r\n";

    /// <summary>A body up to this size leaves in the same write as its head.</summary>
    private const int SmallBodyBytes = 16 * 1024;

    public int Status => status;
    public ReadOnlyMemory<byte> Body => body.Written;

    /// <summary>What replaces the runtime once this has been sent.</summary>
    public Command? Successor { get; set; }

    public static Response Empty() => new(200, "", new PooledBuffer());

    public static Response InternalError() => Text(500, "Internal server error\n");

    public static Response Text(int status, string text, string type = PlainText)
    {
        var body = new PooledBuffer();
        body.Write(text);
        return new(status, type, body);
    }

    public Response With(string name, string value)
    {
        lines += $"{name}: {value}\r\n";
        return this;
    }

    /// <summary>The header lines, between the rest of a head.</summary>
    public string Head(string before, string after) =>
        $"{before}\r\nContent-Length: {Body.Length}\r\n{lines}{after}";

    /// <summary>Gives the body's memory back, once it has been written.</summary>
    public void Release() => body.Release();

    public async ValueTask Send(Stream stream, bool withBody, bool keepAlive)
    {
        string reason = status == 200 ? "OK" : ((HttpStatusCode)status).ToString();
        var first = new PooledBuffer();
        first.Write(Head(
            $"HTTP/1.1 {status} {reason}", keepAlive ? "\r\n" : "Connection: close\r\n\r\n"));
        bool together = withBody && Body.Length <= SmallBodyBytes;
        if (together) first.Write(Body.Span);
        await stream.WriteAsync(first.Written);
        if (withBody && !together) await stream.WriteAsync(Body);
        first.Release();
        Release();
    }
}

/// <summary>A request that is turned down, with the reason for its sender.</summary>
sealed class Refusal(int status, string message) : Exception(message)
{
    public Response Response => Response.Text(status, $"{Message}\n");
}
