// A call on a link, from its CALL until the frame that ends it.
namespace Fissile;

sealed class Call(Link link, uint number, FrameFlags flags, Request request)
{
    private const int FirstWindow = 256 * 1024;

    public readonly Link Link = link;
    public readonly uint Number = number;
    public readonly Request Request = request;

    /// <summary>How many more bytes of body the router takes.</summary>
    public long Window = FirstWindow;

    public bool IsCancelled;
    public bool HasEnded;

    /// <summary>Null until the function has returned.</summary>
    public Response? Response;

    /// <summary>How much of the body has been written.</summary>
    public int Written;

    public bool Has(FrameFlags flag) => (flags & flag) != 0;
}
