// Judges from recent calls whether the next is quick enough to run on the event loop's thread.
// That saves two hand-overs, but other calls wait meanwhile, and other cores stay idle.
using System.Diagnostics;

namespace Fissile;

sealed class Pace
{
    /// <summary>Calls count as quick while fewer than one in about this many is slow.</summary>
    private const int Penalty = 8;

    /// <summary>A pause for garbage collection, or for another process, proves nothing.</summary>
    private const int Tolerated = 3 * Penalty;

    private const int Worst = 8 * Penalty;

    /// <summary>With one core, a pool thread gains something only if the call blocks.</summary>
    private static readonly long QuickTicks =
        Stopwatch.Frequency / 1_000_000 * (Environment.ProcessorCount > 1 ? 30 : 100);

    /// <summary>The first call compiles code, so it is taken to be slow.</summary>
    private int demerits = Tolerated;

    public bool IsQuick => demerits < Tolerated;

    /// <summary>Threads may race here, which only loses a sample.</summary>
    /// <param name="ticks">How long a call kept its thread.</param>
    public void Record(long ticks) =>
        demerits = Math.Clamp(demerits + (ticks > QuickTicks ? Penalty : -1), 0, Worst);

    public void RecordStall() => demerits = Worst;
}
