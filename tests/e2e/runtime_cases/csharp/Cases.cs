using System.Diagnostics;
using Fission.DotNet.Common;

public class Cases
{
    public async Task<object> Execute(FissionContext context)
    {
        var http = (FissionHttpContext)context;
        return (string)http.Arguments["case"] switch
        {
            "body" => Convert.ToHexString(Bytes(http.Content)).ToLowerInvariant(),
            "path" => Uri.UnescapeDataString(http.Url.Split('?')[0]),
            "query" => http.Arguments["word"],
            "header" => http.Headers["X-Word"],
            "cookie" => http.Headers["Cookie"].Split("word=")[1],
            "scheme" => http.Headers["X-Forwarded-Proto"],
            "host" => http.Headers["Host"],
            "prefix" => http.Headers["X-Forwarded-Prefix"],
            "run" => Run(await http.ContentAsString()),
            "stop" => Stop(),
            "background" => await Task.Run<object>(() => Fail()),
            _ => Fail(),
        };
    }

    private static object Fail() => throw new InvalidOperationException("on purpose");

    private static byte[] Bytes(Stream content)
    {
        var copy = new MemoryStream();
        content.CopyTo(copy);
        return copy.ToArray();
    }

    private static string Run(string command)
    {
        using var child = Process.Start(
            new ProcessStartInfo("/bin/sh", ["-c", command]) { RedirectStandardOutput = true })!;
        string output = child.StandardOutput.ReadToEnd();
        child.WaitForExit();
        return $"{output}{child.ExitCode}";
    }

    private static string Stop()
    {
        using var child = Process.Start("sleep", "60");
        Run($"kill {child.Id}");
        child.WaitForExit();
        return $"{child.ExitCode - 128}";
    }
}
