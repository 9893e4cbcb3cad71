// The calls into the C library for which .NET has no method.
using System.ComponentModel;
using System.Net.Sockets;
using System.Runtime.InteropServices;

namespace Fissile;

static class Libc
{
    public const short Readable = 1;
    public const short Writable = 4;

    private const int OpenCloseOnExec = 0x80000;
    private const int MonotonicClock = 1;
    private const int SetDescriptorFlags = 2;
    private const int CloseOnExecFlag = 1;
    private const int UnixFamily = 1;
    private const int StreamType = 1;
    private const int ByProcessId = 1;
    private const int NoHang = 1;
    private const int Exited = 4;
    private const int NoWait = 0x1000000;
    private const int SignalInfoWords = 32;
    private const int BrokenPipeSignal = 13;

    public static bool CloseOnExec(int descriptor) =>
        Control(descriptor, SetDescriptorFlags, CloseOnExecFlag) == 0;

    public static (Socket, Socket) SocketPair()
    {
        int[] ends = new int[2];
        if (SocketPair(UnixFamily, StreamType, 0, ends) != 0) throw new Win32Exception();
        return (new(new SafeSocketHandle(ends[0], true)), new(new SafeSocketHandle(ends[1], true)));
    }

    /// <summary>An eventfd.</summary>
    public static int NewCounter() => Opened(CreateCounter(0, OpenCloseOnExec));

    public static int NewTimer() => Opened(CreateTimer(MonotonicClock, OpenCloseOnExec));

    /// <param name="nanoseconds">Less than a second.</param>
    public static void SetTimer(int timer, long nanoseconds) =>
        SetTimer(timer, 0, new TimerSetting { Nanoseconds = (nint)nanoseconds }, 0);

    public static void AddCount(int counter) => Write(counter, 1, sizeof(long));

    /// <summary>Waits for a counter or a timer, and resets it. False if a signal came.</summary>
    public static bool TakeCount(int descriptor) => Read(descriptor, out _, sizeof(long)) > 0;

    public static void Poll(PollEntry[] entries, int milliseconds)
    {
        // A signal interrupts the wait.
        while (Poll(ref entries[0], entries.Length, milliseconds) < 0) { }
    }

    /// <summary>.NET ignores SIGPIPE, and a child would inherit that, unlike a handler.</summary>
    public static void CatchBrokenPipes() => SetSignal(
        BrokenPipeSignal, NativeLibrary.GetExport(NativeLibrary.GetMainProgramHandle(), "getpid"));

    /// <summary>Whether it is a child that has ended, and has yet to be collected.</summary>
    public static bool HasEnded(int process)
    {
        int[] info = new int[SignalInfoWords];
        return WaitId(ByProcessId, process, info, Exited | NoHang | NoWait) == 0 && info[0] != 0;
    }

    public static void Collect(int process) =>
        WaitId(ByProcessId, process, new int[SignalInfoWords], Exited | NoHang);

    /// <summary>Replaces this program. It returns only with the cause of a failure.</summary>
    public static string Become(string[] words, string[] variables)
    {
        Execute(words[0], [.. words, null], [.. variables, null]);
        return Marshal.GetLastPInvokeErrorMessage();
    }

    private static int Opened(int descriptor) =>
        descriptor >= 0 ? descriptor : throw new Win32Exception();

    [DllImport("libc", EntryPoint = "_exit")]
    public static extern void Exit(int status);

    [DllImport("libc", EntryPoint = "setenv")]
    public static extern int SetVariable(string name, string value, int overwrite);

    [DllImport("libc", EntryPoint = "unsetenv")]
    public static extern int UnsetVariable(string name);

    [DllImport("libc", EntryPoint = "execve", SetLastError = true)]
    private static extern int Execute(string path, string?[] words, string?[] variables);

    [DllImport("libc", EntryPoint = "signal")]
    private static extern nint SetSignal(int signal, nint handler);

    [DllImport("libc", EntryPoint = "waitid")]
    private static extern int WaitId(int kind, int id, [Out] int[] info, int options);

    [DllImport("libc", EntryPoint = "fcntl")]
    private static extern int Control(int descriptor, int command, int argument);

    [DllImport("libc", EntryPoint = "socketpair", SetLastError = true)]
    private static extern int SocketPair(int family, int type, int protocol, [Out] int[] ends);

    [DllImport("libc", EntryPoint = "eventfd", SetLastError = true)]
    private static extern int CreateCounter(uint start, int flags);

    [DllImport("libc", EntryPoint = "timerfd_create", SetLastError = true)]
    private static extern int CreateTimer(int clock, int flags);

    [DllImport("libc", EntryPoint = "timerfd_settime")]
    private static extern int SetTimer(int timer, int flags, in TimerSetting setting, nint old);

    [DllImport("libc", EntryPoint = "read")]
    private static extern nint Read(int descriptor, out long value, nint size);

    [DllImport("libc", EntryPoint = "write")]
    private static extern nint Write(int descriptor, in long value, nint size);

    [DllImport("libc", EntryPoint = "poll")]
    private static extern int Poll(ref PollEntry first, nint count, int milliseconds);

    [StructLayout(LayoutKind.Sequential)]
    public struct PollEntry
    {
        public int Descriptor;
        public short Wanted, Found;
    }

    [StructLayout(LayoutKind.Sequential)]
    private struct TimerSetting
    {
        public nint IntervalSeconds, IntervalNanoseconds, Seconds, Nanoseconds;
    }
}
