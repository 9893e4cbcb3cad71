// The calls with IN_TURN, of all links: one runs at a time, and a slow one has none behind it.
// Whoever uses it holds the event loop's lock.
namespace Fissile;

sealed class Turns
{
    private readonly Queue<Call> waiting = new();
    private Call? current;
    private bool isAnnounced;
    private bool hasBegun;
    private bool isSlow;

    /// <summary>The link with an answer that must be written before another call begins.</summary>
    private Link? owing;

    /// <summary>When the current call got the turn. Null if none has it, or it is slow.</summary>
    public long? Since { get; private set; }

    public bool AreWaiting => waiting.Count > 0;

    public void Add(Call call)
    {
        if (isSlow && !current!.HasEnded) call.Link.Signal(call, FrameType.Return);
        else waiting.Enqueue(call);
    }

    /// <returns>The call that is to begin now, if there is one.</returns>
    public Call? Next(long now)
    {
        while (true)
        {
            if (current is not { HasEnded: false } && !Advance(now)) return null;
            if (hasBegun) return null;
            if (!current!.IsCancelled) break;
            current.Link.Signal(current, isAnnounced ? FrameType.Reset : FrameType.Return);
        }
        if (owing?.Flush() == false || (isAnnounced && !current.Link.Flush())) return null;
        (owing, hasBegun) = (null, true);
        return current;
    }

    /// <summary>Returns the calls that wait, and those that come until the current ends.</summary>
    public void MarkSlow()
    {
        Since = null;
        if (current is not { HasEnded: false }) return;
        isSlow = true;
        while (waiting.TryDequeue(out Call? call)) call.Link.Signal(call, FrameType.Return);
    }

    private bool Advance(long now)
    {
        if (hasBegun && current!.Has(FrameFlags.Unrepeatable)) owing = current.Link;
        (hasBegun, isSlow, Since) = (false, false, null);
        if (!waiting.TryDequeue(out current)) return false;
        Since = now;
        isAnnounced = current.Has(FrameFlags.Announce) && !current.IsCancelled;
        if (isAnnounced) current.Link.Signal(current, FrameType.Begin);
        return true;
    }
}
