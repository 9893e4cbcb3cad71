// A stream that collects a response in borrowed memory. A new array for each large one would
// soon set off a full garbage collection.
using System.Buffers;
using System.Text;

namespace Fissile;

sealed class PooledBuffer : Stream
{
    /// <summary>A small array is as cheap to make as to borrow.</summary>
    private const int MinPooledBytes = 1024;

    /// <summary>The pool keeps what it is given, so it gets nothing larger.</summary>
    private const int MaxPooledBytes = 1 << 20;

    private byte[] array = [];
    private int count;

    public ReadOnlyMemory<byte> Written => array.AsMemory(0, count);

    public override bool CanRead => false;
    public override bool CanSeek => false;
    public override bool CanWrite => true;
    public override long Length => count;
    public override long Position { get => count; set => throw new NotSupportedException(); }

    public void Write(string text) =>
        Encoding.UTF8.GetBytes(text, Append(Encoding.UTF8.GetByteCount(text)));

    public override void Write(ReadOnlySpan<byte> bytes) => bytes.CopyTo(Append(bytes.Length));

    public override void Write(byte[] bytes, int offset, int size) =>
        Write(bytes.AsSpan(offset, size));

    public override ValueTask WriteAsync(ReadOnlyMemory<byte> bytes, CancellationToken _)
    {
        Write(bytes.Span);
        return default;
    }

    public override Task WriteAsync(byte[] bytes, int offset, int size, CancellationToken _)
    {
        Write(bytes, offset, size);
        return Task.CompletedTask;
    }

    public override void Flush() { }
    public override Task FlushAsync(CancellationToken _) => Task.CompletedTask;
    public override int Read(byte[] bytes, int offset, int size) =>
        throw new NotSupportedException();
    public override long Seek(long offset, SeekOrigin origin) => throw new NotSupportedException();
    public override void SetLength(long length) => throw new NotSupportedException();

    /// <summary>Not Dispose, which a function's own stream may call while it is copied.</summary>
    public void Release()
    {
        Replace([]);
        count = 0;
    }

    private Span<byte> Append(int size)
    {
        int needed = checked(count + size);
        if (needed > array.Length)
        {
            int wanted = (int)Math.Max(needed, Math.Min(2L * array.Length, Array.MaxLength));
            byte[] larger =
                IsPooled(wanted) ? ArrayPool<byte>.Shared.Rent(wanted) : new byte[wanted];
            Written.CopyTo(larger);
            Replace(larger);
        }
        count = needed;
        return array.AsSpan(needed - size, size);
    }

    private void Replace(byte[] next)
    {
        if (IsPooled(array.Length)) ArrayPool<byte>.Shared.Return(array);
        array = next;
    }

    private static bool IsPooled(int size) => size is >= MinPooledBytes and <= MaxPooledBytes;
}
