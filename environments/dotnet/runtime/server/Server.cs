// The HTTP/1.1 server: accepts connections, hands links to the event loop, and finishes the
// requests in flight at the end.
// Kestrel is not part of the base framework, and HttpListener cannot take an inherited socket.
using System.Net;
using System.Net.Sockets;

namespace Fissile;

sealed class Server(Runtime runtime, EventLoop loop, CancellationToken stopping)
{
    private static readonly TimeSpan Idle = TimeSpan.FromSeconds(300);
    private static readonly TimeSpan Linger = TimeSpan.FromSeconds(2);
    private static readonly TimeSpan AcceptPause = TimeSpan.FromMilliseconds(50);
    private static readonly TimeSpan FirstBytes = TimeSpan.FromMilliseconds(50);

    private readonly TaskCompletionSource drained = new();
    private readonly TaskCompletionSource closed = new();
    private readonly CancellationTokenSource accepting =
        CancellationTokenSource.CreateLinkedTokenSource(stopping);

    /// <summary>The connections, and one for the listener.</summary>
    private int open = 1;

    public async Task Run(Socket listener)
    {
        while (!accepting.IsCancellationRequested)
        {
            try
            {
                Socket socket = await listener.AcceptAsync(accepting.Token);
                Interlocked.Increment(ref open);
                _ = Task.Run(() => Attend(socket));
            }
            catch (OperationCanceledException)
            {
                break;
            }
            catch (SocketException error)
            {
                // Running out of descriptors passes when connections close.
                Console.Error.WriteLine($"A connection cannot be accepted: {error.Message}");
                await Task.Delay(AcceptPause);
            }
        }
        listener.Dispose();
        closed.SetResult();
        loop.Stop();
        Release();
        await drained.Task;
    }

    public async Task Serve(Socket socket)
    {
        using var stream = new NetworkStream(socket, ownsSocket: true);
        IPAddress? peer = (socket.RemoteEndPoint as IPEndPoint)?.Address;
        if (peer is not null) socket.NoDelay = true;
        // Whoever can open a Unix socket is on this machine.
        var reader = new RequestReader(stream, peer ?? IPAddress.Loopback);
        using var waiting = CancellationTokenSource.CreateLinkedTokenSource(stopping);
        // After a read that had to wait, .NET wakes a thread for all that ever comes on a socket.
        // A link would pay for that at each batch.
        if (runtime.HasKey) socket.Poll(FirstBytes, SelectMode.SelectRead);
        while (true)
        {
            HttpRequest http;
            try
            {
                waiting.CancelAfter(Idle);
                if (await reader.ReadHead(waiting.Token) is not HttpRequest head) return;
                waiting.CancelAfter(Timeout.InfiniteTimeSpan);
                await reader.ReadBody((http = head).Request);
            }
            catch (Refusal refusal)
            {
                await refusal.Response.Send(stream, withBody: true, keepAlive: false);
                // Closing with input unread resets the connection, and the answer with it.
                socket.Shutdown(SocketShutdown.Send);
                using var lingering = new CancellationTokenSource(Linger);
                await stream.CopyToAsync(Stream.Null, lingering.Token);
                return;
            }
            if (runtime.OpensLink(http))
            {
                await loop.Serve(new Link(socket, reader.Unread, runtime));
                return;
            }
            Response response = await runtime.Handle(http);
            if (response.Successor is not null)
            {
                // First, or the platform could take the listener for the command's.
                accepting.Cancel();
                await closed.Task;
            }
            bool keepAlive = http.KeepAlive && !accepting.IsCancellationRequested;
            await response.Send(stream, withBody: http.Request.Method != "HEAD", keepAlive);
            response.Successor?.Run();
            if (!keepAlive) return;
        }
    }

    private async Task Attend(Socket socket)
    {
        try
        {
            await Serve(socket);
        }
        catch (Exception error)
            when (error is IOException or SocketException or OperationCanceledException)
        {
            // The client has left or fallen silent, so there is nobody to tell.
        }
        catch (Exception error)
        {
            Console.Error.WriteLine($"A connection failed: {error}");
        }
        finally
        {
            socket.Dispose();
            Release();
        }
    }

    private void Release()
    {
        if (Interlocked.Decrement(ref open) == 0) drained.SetResult();
    }
}
