// Rehearses loading and calling functions, so that the JIT has compiled those paths before the
// instance joins the pool. A runtime of its own does it, and the real one stays empty.
using System.Net.Sockets;
using System.Text;
using System.Text.Json;

namespace Fissile;

static class WarmUp
{
    private const string Key = "rehearsal";
    private const string Order =
        """{"Item":"tea","Count":2,"Price":1.5,"Paid":true,"Tags":["a"]}""";

    /// <summary>Reflection compiles a faster way to call a method at its second use.</summary>
    private const int Rounds = 3;

    public static async Task Run()
    {
        string folder = Path.Join(Library.Home, "rehearsal");
        List<string> requests = [];
        foreach (string function in (string[])["", "Plain"])
        {
            requests.Add(Request("POST /v2/specialize", $$"""
                {"filepath": "{{JsonEncodedText.Encode(folder)}}", "functionName": "{{function}}",
                 "FunctionMetadata": {"uid": "{{Key}}"}, "key": "{{Key}}", "env": {} }
                """));
            for (int round = 0; round < Rounds; round++)
            {
                requests.Add(Request("GET /?name=a%20b", ""));
                requests.Add(Request("POST /?name=a", Order));
            }
        }

        // A pair of sockets needs no network, and nobody else can connect to it.
        (Socket near, Socket far) = Libc.SocketPair();
        using var client = new NetworkStream(near, ownsSocket: true);
        var server = new Server(new Runtime(folder, Key, shared: true), CancellationToken.None);
        Task serving = server.Serve(far);
        Task<string> reading = new StreamReader(client).ReadToEndAsync();
        await client.WriteAsync(Encoding.UTF8.GetBytes(string.Concat(requests)));
        near.Shutdown(SocketShutdown.Send);
        await serving;
        string answers = await reading;
        if (answers.Split("HTTP/1.1 200 ").Length - 1 != requests.Count)
        {
            throw new InvalidOperationException($"its rehearsal failed:\n{answers}");
        }
    }

    private static string Request(string line, string body) =>
        $"{line} HTTP/1.1\r\nAuthorization: Bearer {Key}\r\nX-Fission-Function-Uid: {Key}\r\n"
        + $"X-Fissile-Key: {Key}\r\nX-Fission-Params-Id: 1\r\n"
        + $"Content-Length: {Encoding.UTF8.GetByteCount(body)}\r\n\r\n{body}";
}
