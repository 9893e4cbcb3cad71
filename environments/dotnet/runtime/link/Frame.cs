// The frames of fissile-mux/1. docs/mux.md has the protocol.
using System.Runtime.InteropServices;

namespace Fissile;

enum FrameType : byte
{
    Constants = 1, Call, Window, Cancel, Answer, Data, Trailers, Reset, Return, Begin,
}

[Flags]
enum FrameFlags : byte { None = 0, End = 1, InTurn = 1, Unrepeatable = 2, Announce = 4 }

/// <summary>Laid out as on the wire, given a little-endian machine.</summary>
[StructLayout(LayoutKind.Sequential)]
struct FrameHeader
{
    public const int Size = 16;
    public const int MaxPayload = 1 << 20;

    public uint Length;
    public uint Call;
    public uint Count;
    public FrameType Type;
    public FrameFlags Flags;
    public ushort Status;
}
