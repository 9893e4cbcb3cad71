// Splits what arrives on a link into frames.
using System.Net.Sockets;
using System.Runtime.InteropServices;

namespace Fissile;

/// <param name="received">What came behind the request that opened the link.</param>
sealed class FrameReader(Socket socket, byte[] received)
{
    /// <summary>It holds the largest call that a router sends, or a batch of usual ones.</summary>
    private const int UsualBytes = 160 * 1024;

    private byte[] buffer = received;
    private int start;
    private int end = received.Length;

    /// <summary>Reads once, and never waits.</summary>
    /// <returns>False if the connection has ended.</returns>
    public bool Receive()
    {
        int kept = end - start;
        byte[] old = buffer;
        if (old.Length < UsualBytes || kept == old.Length)
        {
            buffer = GC.AllocateUninitializedArray<byte>(Math.Max(UsualBytes, 2 * kept));
        }
        Buffer.BlockCopy(old, start, buffer, 0, kept);
        (start, end) = (0, kept);
        int count = socket.Receive(buffer.AsSpan(end), SocketFlags.None, out SocketError error);
        end += count;
        return count > 0 || error == SocketError.WouldBlock;
    }

    /// <param name="payload">Valid until the next <see cref="Receive"/>.</param>
    public bool TryRead(out FrameHeader header, out ReadOnlySpan<byte> payload)
    {
        ReadOnlySpan<byte> rest = buffer.AsSpan(start, end - start);
        header = default;
        payload = default;
        if (rest.Length < FrameHeader.Size) return false;
        header = MemoryMarshal.Read<FrameHeader>(rest);
        if (header.Length > FrameHeader.MaxPayload)
        {
            throw new InvalidDataException($"A frame has {header.Length} bytes.");
        }
        if (rest.Length - FrameHeader.Size < header.Length) return false;
        payload = rest.Slice(FrameHeader.Size, (int)header.Length);
        start += FrameHeader.Size + payload.Length;
        return true;
    }
}
