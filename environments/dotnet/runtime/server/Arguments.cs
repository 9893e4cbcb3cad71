// Makes what Execute asks for out of a request.
using System.Reflection;
using Fission.DotNet.Common;
using Older = Fission.DotNetCore.Api;

namespace Fissile;

static class Arguments
{
    private static readonly StringComparer AnyCase = StringComparer.OrdinalIgnoreCase;
    private static readonly ConsoleLogger Logger = new();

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
        return new(request.Query(), new Older.Logger(), older) { PackagePath = folder };
    }

    private sealed class ConsoleLogger : ILogger
    {
        public void LogDebug(string message) => Console.WriteLine($"Debug: {message}");
        public void LogInformation(string message) => Console.WriteLine($"Info: {message}");
        public void LogWarning(string message) => Console.WriteLine($"Warning: {message}");
        public void LogError(string message) => Console.WriteLine($"Error: {message}");
        public void LogCritical(string message) => Console.WriteLine($"Critical: {message}");

        public void LogError(string message, Exception exception) =>
            LogError($"{message}\n{exception}");
    }
}
