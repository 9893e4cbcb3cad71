// What a function is told of its call. Names and signatures are those of Fission's library, so
// that an assembly compiled against either runs with the other.
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Text.Json;

[assembly: AssemblyVersion("1.1.0.0")]
[assembly: InternalsVisibleTo("Fissile.Runtime")]

namespace Fission.DotNet.Common;

// Fission's members make no promise about null, and a stricter one here would bring warnings to
// projects that have none.
#nullable disable

public class FissionContext
{
    /// <summary>Results are written in camel case, and must be read back whole.</summary>
    private static readonly JsonSerializerOptions AnyCase =
        new() { PropertyNameCaseInsensitive = true };

    /// <summary>Null in a context that a test has made from its parts.</summary>
    private protected readonly IRequest request;

    private Stream body;
    private Dictionary<string, object> arguments;
    private Dictionary<string, string> headers;
    private Dictionary<string, string> parameters;
    private string traceId;

    public FissionContext(
        Stream body,
        Dictionary<string, object> arguments,
        Dictionary<string, string> headers,
        Dictionary<string, string> parameters)
    {
        this.body = body;
        this.arguments = arguments;
        this.headers = headers;
        this.parameters = parameters;
    }

    private protected FissionContext(IRequest request) => this.request = request;

    public Stream Content => body ?? Keep(ref body, request?.Body());
    public Dictionary<string, object> Arguments =>
        arguments ?? Keep(ref arguments, request?.Query());
    public Dictionary<string, string> Parameters =>
        parameters ?? Keep(ref parameters, request?.Parameters());
    private protected Dictionary<string, string> AllHeaders =>
        headers ?? Keep(ref headers, request?.Headers());

    public string ContentType => Header("Content-Type");
    public int ContentLength => Content.CanSeek ? (int)Content.Length : Number("Content-Length");
    public string FunctionName => Header("X-Fission-Function-Name");
    public string Namespace => Header("X-Fission-Function-Namespace");
    public string ResourceVersion => Header("X-Fission-Function-Resourceversion");
    public string UID => Header("X-Fission-Function-Uid");
    public string Trigger => Header("Source-Name");
    public string TraceID => traceId ??= Header("traceparent") ?? Guid.NewGuid().ToString();

    public Task<string> ContentAsString() => Task.FromResult(BodyText.Of(Content));

    public async Task<T> ContentAs<T>(JsonSerializerOptions options = null)
    {
        try
        {
            return JsonSerializer.Deserialize<T>(await ContentAsString(), options ?? AnyCase);
        }
        catch (JsonException error)
        {
            error.Data[BodyText.Malformed] = true;
            throw;
        }
    }

    /// <summary>Once the dictionary exists, the function may have changed it.</summary>
    private protected string Header(string name) =>
        headers is null ? request[name] : headers.GetValueOrDefault(name);

    private protected int Number(string name) => int.TryParse(Header(name), out int n) ? n : 0;

    /// <summary>Threads that ask for a part at the same time all get the same one.</summary>
    private static T Keep<T>(ref T field, T made) where T : class =>
        Interlocked.CompareExchange(ref field, made, null) ?? made;
}

public class FissionHttpContext : FissionContext
{
    private string url;

    public FissionHttpContext(
        Stream body,
        string method,
        Dictionary<string, object> arguments,
        Dictionary<string, string> headers,
        Dictionary<string, string> parameters) : base(body, arguments, headers, parameters)
    {
        Method = method;
        url = headers.GetValueOrDefault("X-Fission-Full-Url", "/").Split('?')[0];
    }

    internal FissionHttpContext(IRequest request, string method) : base(request) => Method = method;

    public string Method { get; }
    public string Url => url ??= Uri.UnescapeDataString(request.Path);
    public Dictionary<string, string> Headers => AllHeaders;
    public string Host => Header("X-Forwarded-Host");
    public int Port => Number("X-Forwarded-Port");
    public string UserAgent => Header("User-Agent");
}

public class FissionMqContext : FissionContext
{
    public FissionMqContext(
        Stream body,
        Dictionary<string, object> arguments,
        Dictionary<string, string> headers,
        Dictionary<string, string> parameters) : base(body, arguments, headers, parameters) { }

    internal FissionMqContext(IRequest request) : base(request) { }

    public string Topic => OfTrigger("Topic");
    public string ResponseTopic => OfTrigger("RespTopic");
    public string ErrorTopic => OfTrigger("ErrorTopic");

    private string OfTrigger(string name) => Header($"X-Fission-Mqtrigger-{name}") ?? Header(name);
}

internal static class BodyText
{
    /// <summary>In an exception's data, it says that the client's body is at fault.</summary>
    public const string Malformed = "Fissile.MalformedBody";

    /// <summary>The whole body, however much of it was read before.</summary>
    public static string Of(Stream body)
    {
        if (body.CanSeek) body.Position = 0;
        using var reader = new StreamReader(body, leaveOpen: true);
        return reader.ReadToEnd();
    }
}
