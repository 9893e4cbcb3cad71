// Calls back on a thread of its own after a delay. Setting it wakes no thread, and .NET's timers
// are too coarse and need a free thread of the pool.
using System.Diagnostics;

namespace Fissile;

/// <summary>Its user holds a lock of its own around both methods.</summary>
sealed class Alarm(Action ring)
{
    private int timer = -1;
    private bool isSet;

    /// <summary>Does nothing if the alarm is set already.</summary>
    public void Set(long ticks)
    {
        if (isSet) return;
        isSet = true;
        if (timer < 0)
        {
            timer = Libc.NewTimer();
            new Thread(Wait) { IsBackground = true, Name = "Fissile alarm" }.UnsafeStart();
        }
        Libc.SetTimer(timer, nanoseconds: Math.Max(1, ticks * 1_000_000_000 / Stopwatch.Frequency));
    }

    /// <summary>The callback calls this, so that the alarm can be set again.</summary>
    public void Acknowledge() => isSet = false;

    private void Wait()
    {
        while (true)
        {
            if (Libc.TakeCount(timer)) ring();
        }
    }
}
