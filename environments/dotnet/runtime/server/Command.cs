// A server of the user's own, from a Procfile, which takes the runtime's place.
using System.Collections;

namespace Fissile;

sealed record Command(string[] Words, string Folder)
{
    public void Run()
    {
        string dotnet = Path.GetDirectoryName(Environment.ProcessPath)!;
        Environment.SetEnvironmentVariable(
            "PATH", $"{dotnet}:{Variables.Get("PATH") ?? "/usr/bin:/bin"}");
        var variables = Environment.GetEnvironmentVariables().Cast<DictionaryEntry>();
        Directory.SetCurrentDirectory(Folder);
        string cause = Libc.Become(
            Words[0].Contains('/') ? Words : ["/usr/bin/env", .. Words],
            [.. variables.Select(variable => $"{variable.Key}={variable.Value}")]);
        Console.Error.WriteLine($"Cannot start {Words[0]}: {cause}");
        Libc.Exit(1);
    }
}
