// Collects the orphans of the function's child processes. .NET does that only as process 1, and
// without a PID namespace they come to the runtime all the same.
using System.Runtime.InteropServices;

namespace Fissile;

static class Orphans
{
    /// <summary>.NET collects its own children at once, and aborts if it finds one gone.</summary>
    private static readonly TimeSpan Margin = TimeSpan.FromSeconds(2);

    private static int isDue;

    public static IDisposable? Watch() => Environment.ProcessId == 1
        ? null
        : PosixSignalRegistration.Create(PosixSignal.SIGCHLD, signal =>
        {
            if (Interlocked.Exchange(ref isDue, 1) == 0) _ = Collect();
        });

    private static async Task Collect()
    {
        await Task.Delay(Margin);
        Volatile.Write(ref isDue, 0);
        List<int> ended = [];
        foreach (string folder in Directory.EnumerateDirectories("/proc"))
        {
            bool isProcess = int.TryParse(Path.GetFileName(folder), out int id);
            if (isProcess && Libc.HasEnded(id)) ended.Add(id);
        }
        await Task.Delay(Margin);
        ended.ForEach(Libc.Collect);
    }
}
