// Starts the C# runtime: reads the settings, warms up, then serves until it is told to stop.
using System.Net;
using System.Net.Sockets;
using System.Runtime.InteropServices;

namespace Fissile;

static class Program
{
    private const int Backlog = 4096;

    /// <summary>Up to this many, a function that blocks does not delay the next request.</summary>
    private const int EagerThreads = 64;

    private static async Task Main()
    {
        var loop = new EventLoop();
        AppDomain.CurrentDomain.ProcessExit += (_, _) => loop.Flush();
        // .NET would abort, and process 1 of a namespace is deaf to that signal.
        AppDomain.CurrentDomain.UnhandledException += (_, unhandled) =>
        {
            Log.Error($"Unhandled {unhandled.ExceptionObject}");
            loop.Flush();
            Libc.Exit(1);
        };
        var stopping = new CancellationTokenSource();
        void Stop(PosixSignalContext signal)
        {
            signal.Cancel = true;
            stopping.Cancel();
        }
        using var terminate = PosixSignalRegistration.Create(PosixSignal.SIGTERM, Stop);
        using var interrupt = PosixSignalRegistration.Create(PosixSignal.SIGINT, Stop);
        Libc.CatchBrokenPipes();
        using var orphans = Orphans.Watch();
        ThreadPool.SetMinThreads(Math.Max(EagerThreads, Environment.ProcessorCount), 1);

        var runtime = new Runtime(
            codeFolder: Variables.Get("USERFUNCVOL") ?? "/userfunc",
            loadKey: Variables.Take("FISSILE_SPECIALIZE_KEY"),
            shared: Variables.Get("FISSILE_SHARED") == "1");
        Socket listener;
        try
        {
            // A rehearsal gains nothing for a load that waits already.
            if (Variables.Take("FISSILE_AWAITED") is null) await WarmUp.Run(loop);
            else if (Environment.ProcessorCount > 1) _ = Task.Run(WarmUp.CompileLink);
            listener = Listen();
        }
        catch (Exception error)
        {
            Console.Error.WriteLine($"The runtime cannot start: {error.Message}");
            Environment.Exit(1);
            return;
        }
        await new Server(runtime, loop, stopping.Token).Run(listener);
        // Returning would wait for the function's own threads.
        Environment.Exit(0);
    }

    private static Socket Listen()
    {
        if (Variables.Take("FISSILE_LISTEN_FD") is string inherited)
        {
            if (!int.TryParse(inherited, out int descriptor) || !Libc.CloseOnExec(descriptor))
            {
                throw new IOException($"FISSILE_LISTEN_FD is \"{inherited}\", which is not open.");
            }
            return new Socket(new SafeSocketHandle(descriptor, ownsHandle: true));
        }
        string text = Variables.Get("RUNTIME_PORT") ?? "8888";
        if (!ushort.TryParse(text, out ushort port))
        {
            throw new FormatException($"RUNTIME_PORT is \"{text}\", which is not a port.");
        }
        var listener = new Socket(SocketType.Stream, ProtocolType.Tcp);
        bool both = listener.AddressFamily == AddressFamily.InterNetworkV6;
        listener.Bind(new IPEndPoint(both ? IPAddress.IPv6Any : IPAddress.Any, port));
        listener.Listen(Backlog);
        return listener;
    }
}
