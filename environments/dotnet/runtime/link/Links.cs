// The open links, and the wait for any of their sockets. Whoever uses it holds the event loop's
// lock, except in Wait.
namespace Fissile;

sealed class Links(Action<Call> admit)
{
    private readonly List<Link> open = [];
    private readonly int wakeUp = Libc.NewCounter();

    /// <summary>The wake-up, and then the links as they were when the wait began.</summary>
    private Libc.PollEntry[] entries = [];

    private bool isWaiting;
    private bool isStopping;

    public void Add(Link link)
    {
        if (Take(link, receive: false)) open.Add(link);
        Wake();
    }

    /// <summary>From now on, a link is closed as soon as it is idle.</summary>
    public void Stop()
    {
        isStopping = true;
        Wake();
    }

    public void Wake()
    {
        if (isWaiting) Libc.AddCount(wakeUp);
        isWaiting = false;
    }

    public void Flush()
    {
        foreach (Link link in open)
        {
            // Only the event loop waits for a socket to have room, or closes one.
            bool isLeftToLoop = link.Writer.IsBlocked || !link.Flush();
            if (isLeftToLoop || isStopping) Wake();
        }
    }

    /// <returns>The time limit for <see cref="Wait"/>.</returns>
    public int PrepareWait()
    {
        if (entries.Length != open.Count + 1) entries = new Libc.PollEntry[open.Count + 1];
        entries[0] = new() { Descriptor = wakeUp, Wanted = Libc.Readable };
        int timeout = Timeout.Infinite;
        for (int index = 0; index < open.Count; index++)
        {
            Link link = open[index];
            // The turn may wait for a link that was full, and must be looked at when it is not.
            bool isFull = link.Writer.IsBlocked || !link.Flush();
            short wanted = (short)(Libc.Readable | (isFull ? Libc.Writable : 0));
            entries[index + 1] = new() { Descriptor = link.Descriptor, Wanted = wanted };
            // One more look, because a call that has arrived is in flight.
            if (isStopping && link.IsIdle) timeout = 0;
        }
        isWaiting = true;
        return timeout;
    }

    public void Wait(int timeout) => Libc.Poll(entries, timeout);

    /// <summary>Takes in what the wait has found.</summary>
    public void Receive()
    {
        isWaiting = false;
        if (entries[0].Found != 0) Libc.TakeCount(wakeUp);
        for (int index = entries.Length - 2; index >= 0; index--)
        {
            Link link = open[index];
            if ((entries[index + 1].Found & Libc.Writable) != 0) link.Flush();
            if ((entries[index + 1].Found & ~Libc.Writable) != 0)
            {
                if (!Take(link, receive: true)) open.RemoveAt(index);
            }
            else if (isStopping && link.IsIdle)
            {
                link.Close();
                open.RemoveAt(index);
            }
        }
    }

    /// <returns>Whether the link is still open.</returns>
    private bool Take(Link link, bool receive)
    {
        try
        {
            if (receive && !link.Receive())
            {
                link.Close();
                return false;
            }
            while (link.NextCall() is Call call) admit(call);
            return true;
        }
        catch (InvalidDataException error)
        {
            Console.Error.WriteLine($"A link is closed for a bad frame. {error.Message}");
            link.Close();
            return false;
        }
    }
}
