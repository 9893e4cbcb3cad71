// The function that an instance loads and calls before it joins the pool. It does what functions
// commonly do, so that the framework's code for that is loaded and compiled.
using Fission.DotNet.Common;
using Microsoft.Extensions.DependencyInjection;

public record Order(string Item, int Count, double Price, bool Paid, List<string> Tags);

public class Catalog
{
    public string Describe(Order order) => $"{order.Count} of {order.Item}";
}

public class MyFunction(Catalog catalog)
{
    public static void ConfigureServices(IServiceCollection services) =>
        services.AddSingleton<Catalog>();

    public async Task<object> Execute(FissionContext context, ILogger logger)
    {
        await Task.Yield();
        if (context.ContentLength == 0) return $"Hello, {context.Arguments["name"]}!";
        Order order = await context.ContentAs<Order>();
        return new { Order = order, Text = catalog.Describe(order), context.Arguments };
    }
}

public class Plain
{
    public object Execute(FissionHttpContext context) =>
        $"{context.Url} {context.Arguments["name"]} {context.Parameters["id"]}"
        + context.Headers["Content-Length"];
}
