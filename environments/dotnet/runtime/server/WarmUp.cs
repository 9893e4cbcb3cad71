// Rehearses loading and calling functions, so that the JIT has compiled those paths before the
// instance joins the pool. A runtime of its own does it, and the real one stays empty.
using System.Net.Sockets;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Text;
using System.Text.Json;

namespace Fissile;

static class WarmUp
{
    private const string Key = "rehearsal";
    private const string Uid = $"X-Fission-Function-Uid: {Key}\r\n";
    private const string Order =
        """{"Item":"tea","Count":2,"Price":1.5,"Paid":true,"Tags":["a"]}""";

    /// <summary>Reflection compiles a faster way to call a method at its second use.</summary>
    private const int Rounds = 3;

    private static readonly (string Line, string Body)[] Calls =
        [("GET /?name=a%20b", ""), ("POST /?name=a", Order)];

    public static async Task Run(EventLoop loop)
    {
        Log.TakeConsole();
        string folder = Path.Join(Library.Home, "rehearsal");
        var runtime = new Runtime(folder, Key, shared: true);
        var server = new Server(runtime, loop, CancellationToken.None);
        foreach (string function in (string[])["", "Plain"])
        {
            await Converse(server, client => LoadAndCall(client, folder, function));
            await Converse(server, CallOnLink);
        }
    }

    /// <summary>Without a rehearsal, another core compiles the link during the load.</summary>
    public static void CompileLink()
    {
        const BindingFlags own = BindingFlags.DeclaredOnly | BindingFlags.Instance
            | BindingFlags.Static | BindingFlags.Public | BindingFlags.NonPublic;
        Type[] types =
        [
            typeof(Link), typeof(FrameWriter), typeof(FrameReader), typeof(Links),
            typeof(EventLoop), typeof(Pace),
        ];
        foreach (Type type in types)
        {
            foreach (MethodInfo method in type.GetMethods(own))
            {
                RuntimeHelpers.PrepareMethod(method.MethodHandle);
            }
        }
    }

    private static async Task Converse(Server server, Func<Socket, Task> script)
    {
        // A pair of sockets needs no network, and nobody else can connect to it.
        (Socket near, Socket far) = Libc.SocketPair();
        Task serving = Task.Run(() => server.Serve(far));
        using (near) await script(near);
        await serving;
    }

    private static async Task LoadAndCall(Socket client, string folder, string function)
    {
        List<string> requests = [Request("POST /v2/specialize", $$"""
            {"filepath": "{{JsonEncodedText.Encode(folder)}}", "functionName": "{{function}}",
             "FunctionMetadata": {"uid": "{{Key}}"}, "key": "{{Key}}", "env": {} }
            """)];
        for (int round = 0; round < Rounds; round++)
        {
            foreach ((string line, string body) in Calls) requests.Add(Request(line, body));
        }
        using var stream = new NetworkStream(client);
        Task<string> reading = new StreamReader(stream).ReadToEndAsync();
        await stream.WriteAsync(Encoding.UTF8.GetBytes(string.Concat(requests)));
        client.Shutdown(SocketShutdown.Send);
        string answers = await reading;
        if (answers.Split("HTTP/1.1 200 ").Length - 1 != requests.Count)
        {
            throw new InvalidOperationException($"its rehearsal failed:\n{answers}");
        }
    }

    private static Task CallOnLink(Socket client)
    {
        var writer = new FrameWriter(client);
        writer.Write(Encoding.UTF8.GetBytes($"GET / HTTP/1.1\r\nX-Fissile-Mux: {Key}\r\n\r\n"));
        writer.Write(new FrameHeader { Type = FrameType.Constants }, Uid);
        writer.Flush();
        new NetworkStream(client).ReadExactly(new byte[Link.Accepted.Length]);
        var reader = new FrameReader(client, []);
        foreach (FrameFlags flags in (FrameFlags[])[FrameFlags.None, FrameFlags.InTurn])
        {
            foreach ((string line, string body) in Calls)
            {
                var call = new FrameHeader { Type = FrameType.Call, Flags = flags };
                writer.Write(call, $"{line}\r\n{Lines(body)}", Encoding.UTF8.GetBytes(body));
                writer.Flush();
                FrameHeader answer;
                while (!reader.TryRead(out answer, out _) && reader.Receive()) { }
                if (answer.Status != 200)
                {
                    throw new InvalidOperationException("its rehearsal of a link failed.");
                }
            }
        }
        return Task.CompletedTask;
    }

    private static string Request(string line, string body) =>
        $"{line} HTTP/1.1\r\nAuthorization: Bearer {Key}\r\nX-Fissile-Key: {Key}\r\n"
        + $"{Uid}{Lines(body)}\r\n{body}";

    private static string Lines(string body) =>
        $"X-Fission-Params-Id: 1\r\nContent-Length: {Encoding.UTF8.GetByteCount(body)}\r\n";
}
