// The context of a FissionFunction, as in Fission's environments for .NET Core 1.1 and 2.0.
using System.Text.Json;
using Fission.DotNet.Common;

namespace Fission.DotNetCore.Api;

#nullable disable

public class FissionContext(
    Dictionary<string, object> args, Logger logger, FissionHttpRequest request)
{
    // As lenient as Json.NET, for which these files were written.
    private static readonly JsonSerializerOptions SettingsFormat = new(JsonSerializerDefaults.Web)
    {
        AllowTrailingCommas = true,
        IncludeFields = true,
        ReadCommentHandling = JsonCommentHandling.Skip,
    };

    public Dictionary<string, object> Arguments { get; } = args;
    public Logger Logger { get; } = logger;
    public FissionHttpRequest Request { get; } = request;
    public string PackagePath { get; set; }

    public T GetSettings<T>(string relativePath) => JsonSerializer.Deserialize<T>(
        File.ReadAllText(Path.Combine(PackagePath, relativePath)), SettingsFormat);
}

public class FissionHttpRequest
{
    internal FissionHttpRequest() { }

    public string Method { get; internal init; }
    public string Url { get; internal init; }
    public Dictionary<string, IEnumerable<string>> Headers { get; internal init; }
    public Stream Body { get; internal init; }

    public string BodyAsString() => BodyText.Of(Body);
}

public enum Severity { Info, Warning, Error, Critical, Verbose }

public class Logger
{
    internal Action<Severity, string> Print { get; init; } = (_, text) => Console.WriteLine(text);

    public void Write(Severity severity, string format, params object[] args)
    {
        // A message without arguments may hold braces, as JSON does.
        string message = args is { Length: > 0 } ? string.Format(format, args) : format;
        Print(severity, $"{severity}: {message}");
    }

    public void WriteVerbose(string format, params object[] args) =>
        Write(Severity.Verbose, format, args);

    public void WriteInfo(string format, params object[] args) =>
        Write(Severity.Info, format, args);

    public void WriteWarning(string format, params object[] args) =>
        Write(Severity.Warning, format, args);

    public void WriteError(string format, params object[] args) =>
        Write(Severity.Error, format, args);

    public void WriteCritical(string format, params object[] args) =>
        Write(Severity.Critical, format, args);
}
