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

public class FissionContext(
    Stream body,
    Dictionary<string, object> arguments,
    Dictionary<string, string> headers,
    Dictionary<string, string> parameters)
{
    /// <summary>Results are written in camel case, and must be read back whole.</summary>
    private static readonly JsonSerializerOptions AnyCase =
        new() { PropertyNameCaseInsensitive = true };

    private string traceId;

    public Stream Content { get; } = body;
    public Dictionary<string, object> Arguments { get; } = arguments;
    public Dictionary<string, string> Parameters { get; } = parameters;
    private protected Dictionary<string, string> AllHeaders { get; } = headers;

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

    private protected string Header(string name) => AllHeaders.GetValueOrDefault(name);

    private protected int Number(string name) => int.TryParse(Header(name), out int n) ? n : 0;
}

public class FissionHttpContext(
    Stream body,
    string method,
    Dictionary<string, object> arguments,
    Dictionary<string, string> headers,
    Dictionary<string, string> parameters) : FissionContext(body, arguments, headers, parameters)
{
    public string Method { get; } = method;
    public string Url { get; internal init; } =
        headers.GetValueOrDefault("X-Fission-Full-Url", "/").Split('?')[0];

    public Dictionary<string, string> Headers => AllHeaders;
    public string Host => Header("X-Forwarded-Host");
    public int Port => Number("X-Forwarded-Port");
    public string UserAgent => Header("User-Agent");
}

public class FissionMqContext(
    Stream body,
    Dictionary<string, object> arguments,
    Dictionary<string, string> headers,
    Dictionary<string, string> parameters) : FissionContext(body, arguments, headers, parameters)
{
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
