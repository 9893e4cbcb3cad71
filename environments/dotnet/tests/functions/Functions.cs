// The functions that the tests load. They share an assembly, because compiling takes a second.
using System.ComponentModel.DataAnnotations;
using System.Diagnostics;
using System.Text.Json;
using System.Text.RegularExpressions;
using Fission.DotNet.Common;
using Microsoft.Extensions.DependencyInjection;

public class MyFunction
{
    private int calls;

    public async Task<object> Execute(FissionContext context, ILogger logger)
    {
        logger.LogWarning("called");
        return new
        {
            Calls = ++calls,
            Query = context.Arguments,
            Id = context.Parameters.GetValueOrDefault("id"),
            Body = await context.ContentAsString(),
            Again = await context.ContentAsString(),
            context.ContentType,
            context.FunctionName,
            Kind = context switch
            {
                FissionHttpContext http => $"{http.Method} {http.Url} {http.Host}",
                FissionMqContext mq => $"{mq.Topic} {mq.ResponseTopic} {mq.ErrorTopic}",
                _ => null,
            },
        };
    }
}

public class Consumer
{
    public string Execute(FissionMqContext mq) => $"{mq.Topic} {mq.ResponseTopic} {mq.ErrorTopic}";
}

public record Order(string Item, int Count);

public record HtmlResult(string Content);

public partial class Results
{
    public object Execute(FissionHttpContext context) => context.Url switch
    {
        "/text" => "héllo",
        "/page" => " <!doctype HTML><p>",
        "/html" => new HtmlResult("<p>"),
        "/task" => Nothing(),
        "/value-task" => new ValueTask<int>(7),
        "/stream" => new MemoryStream("raw"u8.ToArray()),
        "/generated" => Digits().Match("a12b").Value,
        "/order" => context.ContentAs<Order>(),
        "/echo" => context.Content,
        "/throw" => throw new InvalidOperationException("out of tea"),
        "/own-json" => JsonSerializer.Deserialize<Order>("!"),
        "/refuse" => throw new ValidationException("no such tea"),
        "/crash" => ThreadPool.QueueUserWorkItem(_ => throw new Exception("astray")),
        "/child" => Process.Start(
            new ProcessStartInfo("/bin/sh", ["-c", "env; ls -l /proc/self/fd"])
            {
                RedirectStandardOutput = true,
            }).StandardOutput.ReadToEnd(),
        _ => null,
    };

    private static async Task Nothing() => await Task.Yield();

    [GeneratedRegex("[0-9]+")]
    private static partial Regex Digits();
}

public class Blocking
{
    public static string Execute(FissionContext context)
    {
        new Thread(() => Thread.Sleep(Timeout.Infinite)).Start();
        Console.WriteLine("waiting");
        while (!File.Exists(Environment.GetEnvironmentVariable("GATE"))) Thread.Sleep(5);
        return "done";
    }
}

public class Counter { public int Count; }

public class Visit : IDisposable
{
    public void Dispose() => Console.WriteLine("disposed");
}

public class Configured(Counter counter, Visit visit)
{
    public static void ConfigureServices(IServiceCollection services) =>
        services.AddSingleton<Counter>().AddScoped<Visit>();

    private static void SetCorsPolicy(ICorsPolicy policy)
    {
        policy.WithOrigin(["https://a.example", "https://b.example"]);
        policy.WithMethod(["GET", "PUT"]);
        policy.AllowAnyHeader();
        policy.AllowCredentials();
    }

    public object Execute(FissionContext context) => visit is null ? 0 : ++counter.Count;
}

public class FailsToStart
{
    static FailsToStart() => throw new InvalidOperationException("no database");

    public void Execute(FissionContext context) { }
}

public class WrongSignature { public string Execute(int number) => $"{number}"; }

public class Unawaitable { public async void Execute(FissionContext c) => await Task.Yield(); }

public class NeedsArgument(int number) { public int Execute(FissionContext c) => number; }

namespace North { public class Twin { public string Execute(FissionContext c) => "north"; } }

namespace South { public class Twin { public string Execute(FissionContext c) => "south"; } }
