// Collects the frames that go out on a link, so that one write takes them all.
using System.Net.Sockets;
using System.Runtime.InteropServices;
using System.Text;

namespace Fissile;

sealed class FrameWriter(Socket socket)
{
    private byte[] buffer = new byte[4096];
    private int start;
    private int end;

    public int Unsent => end - start;

    /// <summary>Whether the socket was too full for the last write.</summary>
    public bool IsBlocked { get; private set; }

    public void Write(ReadOnlySpan<byte> bytes) => bytes.CopyTo(Append(bytes.Length));

    /// <summary>The header's length and count are filled in here.</summary>
    public void Write(FrameHeader header, string head = "", ReadOnlySpan<byte> body = default)
    {
        int headBytes = Encoding.UTF8.GetByteCount(head);
        header.Count = (uint)headBytes;
        header.Length = (uint)(headBytes + body.Length);
        MemoryMarshal.Write(Append(FrameHeader.Size), in header);
        Encoding.UTF8.GetBytes(head, Append(headBytes));
        Write(body);
    }

    /// <summary>Writes what the socket takes, and never waits.</summary>
    public void Flush()
    {
        if (Unsent == 0) return;
        int count = socket.Send(buffer.AsSpan(start, Unsent), SocketFlags.None, out var error);
        // A link that has broken shows that to its reader too, which closes it.
        start = error is SocketError.Success or SocketError.WouldBlock ? start + count : end;
        IsBlocked = Unsent > 0;
        if (!IsBlocked) (start, end) = (0, 0);
    }

    private Span<byte> Append(int count)
    {
        if (buffer.Length - end < count)
        {
            // Moving within a buffer that is half free keeps the copying linear.
            byte[] old = buffer;
            int wanted = 2 * (Unsent + count);
            if (wanted > old.Length) buffer = new byte[Math.Max(wanted, 2 * old.Length)];
            Buffer.BlockCopy(old, start, buffer, 0, Unsent);
            (start, end) = (0, Unsent);
        }
        end += count;
        return buffer.AsSpan(end - count, count);
    }
}
