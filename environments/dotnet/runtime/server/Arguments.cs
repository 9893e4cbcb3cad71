// Makes what Execute asks for out of a request.
using System.Reflection;
using Fission.DotNet.Common;
using Older = Fission.DotNetCore.Api;

namespace Fissile;

static class Arguments
{
    private static readonly StringComparer AnyCase = StringComparer.OrdinalIgnoreCase;
    private static readonly ConsoleLogger Logger = new();
    private static readonly Older.Logger OlderLogger =
        new() { Print = (severity, text) => Print(LevelOf(severity), text) };

    /// <returns>Null if the runtime has nothing of the parameter's type.</returns>
    public static Func<Request, object>? For(ParameterInfo parameter, string folder)
    {
        Type type = parameter.ParameterType;
        if (type == typeof(FissionContext)) return r => r["Topic"] is null ? Http(r) : Message(r);
        if (type == typeof(FissionHttpContext)) return Http;
        if (type == typeof(FissionMqContext)) return Message;
        if (type == typeof(ILogger)) return _ => Logger;
        if (type == typeof(Older.FissionContext)) return request => OlderContext(request, folder);
        return null;
    }

    private static FissionContext Http(Request request) =>
        new FissionHttpContext(request, request.Method);

    private static FissionContext Message(Request request) => new FissionMqContext(request);

    private static Older.FissionContext OlderContext(Request request, string folder)
    {
        var older = new Older.FissionHttpRequest
        {
            Method = request.Method,
            Url = $"http://{request["Host"]}{request.Target}",
            Headers = request.Fields()
                .GroupBy(field => field.Name, field => field.Value, AnyCase)
                .ToDictionary(group => group.Key, group => group.ToList().AsEnumerable(), AnyCase),
            Body = request.Body(),
        };
        return new(request.Query(), OlderLogger, older) { PackagePath = folder };
    }

    private static void Print(string level, string text) => Log.Record(Console.Out, level, text);

    private static string LevelOf(Older.Severity severity) => severity switch
    {
        Older.Severity.Verbose => "debug",
        Older.Severity.Info => "info",
        Older.Severity.Warning => "warn",
        _ => "error",
    };

    private sealed class ConsoleLogger : ILogger
    {
        public void LogDebug(string message) => Print("debug", $"Debug: {message}");
        public void LogInformation(string message) => Print("info", $"Info: {message}");
        public void LogWarning(string message) => Print("warn", $"Warning: {message}");
        public void LogError(string message) => Print("error", $"Error: {message}");
        public void LogCritical(string message) => Print("error", $"Critical: {message}");

        public void LogError(string message, Exception exception) =>
            LogError($"{message}\n{exception}");
    }
}
