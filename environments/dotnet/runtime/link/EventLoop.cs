// Runs the calls of all links. One thread reads a batch, runs its quick calls itself, and writes
// their answers together. Other calls go to the thread pool. If a call holds the thread up after
// all, an alarm leaves it that thread and carries on with a new one.
using System.Diagnostics;

namespace Fissile;

sealed class EventLoop
{
    /// <summary>How long a call may keep others waiting.</summary>
    private static readonly long Patience = Stopwatch.Frequency * 3 / 1000;

    /// <summary>Guards all links and calls. No function runs while it is held.</summary>
    private readonly object gate = new();

    private readonly Queue<Call> ready = new();
    private readonly Turns turns = new();
    private readonly Alarm alarm;
    private readonly Links links;
    private Thread? thread;

    /// <summary>The call that has the loop's thread, and since when.</summary>
    private Call? running;
    private long runningSince;

    private bool isFlushQueued;

    public EventLoop()
    {
        alarm = new Alarm(Inspect);
        links = new Links(Admit);
    }

    public Task Serve(Link link)
    {
        lock (gate)
        {
            links.Add(link);
            if (thread is null) StartThread();
        }
        return link.Finished;
    }

    public void Stop()
    {
        lock (gate) links.Stop();
    }

    /// <summary>Writes the answers that are ready.</summary>
    public void Flush()
    {
        lock (gate)
        {
            isFlushQueued = false;
            links.Flush();
        }
    }

    private void StartThread()
    {
        thread = new Thread(Run) { IsBackground = true, Name = "Fissile links" };
        thread.UnsafeStart();
    }

    private void Run()
    {
        while (Step()) { }
    }

    /// <returns>False if this thread has been replaced.</returns>
    private bool Step()
    {
        Call? call;
        int timeout = 0;
        lock (gate)
        {
            runningSince = Stopwatch.GetTimestamp();
            running = call = NextReady() ?? turns.Next(runningSince);
            if (call is not null || turns.Since is not null) alarm.Set(Patience);
            if (call is null) timeout = links.PrepareWait();
        }
        if (call is null)
        {
            links.Wait(timeout);
            lock (gate) links.Receive();
            return true;
        }
        Response? response = Begin(call);
        lock (gate)
        {
            if (running == call)
            {
                running = null;
                if (response is not null) call.Link.Answer(call, response);
                return true;
            }
        }
        if (response is not null) Finish(call, response);
        return false;
    }

    private void Admit(Call call)
    {
        if (call.Has(FrameFlags.InTurn)) turns.Add(call);
        else if (call.Link.Pace.IsQuick) ready.Enqueue(call);
        else HandOver(call);
    }

    private Call? NextReady()
    {
        while (ready.TryDequeue(out Call? call))
        {
            if (call.IsCancelled) call.Link.Signal(call, FrameType.Return);
            else if (call.Link.Pace.IsQuick) return call;
            else HandOver(call);
        }
        return null;
    }

    private void HandOver(Call call) => ThreadPool.UnsafeQueueUserWorkItem(_ =>
    {
        if (Begin(call) is Response response) Finish(call, response);
    }, null);

    /// <returns>Null if the function awaits something. Its answer is then seen to.</returns>
    private Response? Begin(Call call)
    {
        long start = Stopwatch.GetTimestamp();
        Task<Response> answering = call.Link.Runtime.Call(call.Request);
        call.Link.Pace.Record(Stopwatch.GetTimestamp() - start);
        if (answering.IsCompleted) return ResponseOf(answering);
        FinishAfter(call, answering);
        return null;
    }

    private void FinishAfter(Call call, Task<Response> answering) =>
        answering.GetAwaiter().UnsafeOnCompleted(() => Finish(call, ResponseOf(answering)));

    /// <summary>Even the report of an exception can fail, and that must not end the loop.</summary>
    private static Response ResponseOf(Task<Response> answered) =>
        answered.IsCompletedSuccessfully ? answered.Result : Response.InternalError();

    /// <summary>Answers a call from outside the loop.</summary>
    private void Finish(Call call, Response response)
    {
        lock (gate)
        {
            call.Link.Answer(call, response);
            if (call.Has(FrameFlags.InTurn) && turns.AreWaiting)
            {
                links.Wake();
            }
            else if (ThreadPool.PendingWorkItemCount == 0)
            {
                links.Flush();
            }
            else
            {
                // The work that is queued may end more calls, whose answers then share the write.
                // If the pool is stuck, the alarm does the writing.
                if (!isFlushQueued) ThreadPool.UnsafeQueueUserWorkItem(_ => Flush(), null);
                isFlushQueued = true;
                alarm.Set(Patience);
            }
        }
    }

    /// <summary>When the alarm rings: deals with the calls that have taken too long.</summary>
    private void Inspect()
    {
        lock (gate)
        {
            alarm.Acknowledge();
            long overdue = Stopwatch.GetTimestamp() - Patience;
            if (turns.Since <= overdue) turns.MarkSlow();
            links.Flush();
            if (running is not null && runningSince <= overdue)
            {
                running.Link.Pace.RecordStall();
                running = null;
                StartThread();
            }
            long oldest = running is null ? long.MaxValue : runningSince;
            if (turns.Since < oldest) oldest = turns.Since.Value;
            if (oldest != long.MaxValue) alarm.Set(oldest - overdue);
        }
    }
}
