// The function that mux_conformance.py describes, as far as a C# function can do those things.
using System.Diagnostics;
using Fission.DotNet.Common;

public class Conformance
{
    private static int running;
    private static int mostAtOnce;

    public object Execute(FissionHttpContext context)
    {
        string Text(string name) => (string)context.Arguments.GetValueOrDefault(name);
        int Number(string name) => int.Parse(Text(name));

        if (Text("mark") is string mark) File.WriteAllText(mark, "");
        switch (Text("do"))
        {
            case "echo":
                return new
                {
                    context.Method,
                    Q = Text("q"),
                    Headers = context.Headers.ToDictionary(h => h.Key.ToLower(), h => h.Value),
                    Body = Convert.ToHexString(Bytes(context.Content)).ToLower(),
                };
            case "bytes":
                return new string('x', Number("size"));
            case "stream":
                byte[] content = new byte[Number("pieces") * Number("size")];
                Array.Fill(content, (byte)'x');
                return new MemoryStream(content);
            case "break":
                return Broken();
            case "wait":
                while (!File.Exists(Text("until"))) Thread.Sleep(5);
                return "done";
            case "await":
                return Await(Text("until"));
            case "spin":
                while (!File.Exists(Text("until"))) { }
                return "done";
            case "overlap":
                return Overlap();
            case "die":
                Process.GetCurrentProcess().Kill();
                return null;
            case "exit":
                Environment.Exit(3);
                return null;
            default:
                throw new InvalidOperationException("It fails.");
        }
    }

    private static byte[] Bytes(Stream content)
    {
        var copy = new MemoryStream();
        content.CopyTo(copy);
        return copy.ToArray();
    }

    private static IEnumerable<string> Broken()
    {
        yield return "x";
        throw new InvalidOperationException("It breaks off.");
    }

    private static async Task<string> Await(string file)
    {
        while (!File.Exists(file)) await Task.Delay(5);
        return "done";
    }

    private static async Task<int> Overlap()
    {
        mostAtOnce = Math.Max(Interlocked.Increment(ref running), mostAtOnce);
        await Task.Yield();
        Interlocked.Decrement(ref running);
        return mostAtOnce;
    }
}
