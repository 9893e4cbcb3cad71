// Turns what Execute returns into a response.
using System.Text.Encodings.Web;
using System.Text.Json;

namespace Fissile;

static class Result
{
    /// <summary>As ASP.NET Core writes it: names in camel case, and accents as they are.</summary>
    private static readonly JsonSerializerOptions Json = new(JsonSerializerDefaults.Web)
    {
        Encoder = JavaScriptEncoder.UnsafeRelaxedJsonEscaping,
    };

    public static async ValueTask<Response> Of(object? returned)
    {
        object? value = await Awaited(returned);
        if (value is null) return Response.Empty();
        if (value is string text)
        {
            bool isPage = text.AsSpan().TrimStart()
                .StartsWith("<!DOCTYPE html", StringComparison.OrdinalIgnoreCase);
            return Response.Text(200, text, isPage ? Response.Html : Response.PlainText);
        }
        Type type = value.GetType();
        if (type.Name == "HtmlResult"
            && type.GetProperty("Content")?.GetValue(value) is string page)
        {
            return Response.Text(200, page, Response.Html);
        }
        var body = new PooledBuffer();
        if (value is Stream stream)
        {
            await using (stream) await stream.CopyToAsync(body);
            return new Response(200, Response.Binary, body);
        }
        await JsonSerializer.SerializeAsync(body, value, type, Json);
        return new Response(200, Response.Json, body);
    }

    private static async ValueTask<object?> Awaited(object? value)
    {
        if (value is Task<object?> usual) return await usual;
        if (value is ValueTask plain) value = plain.AsTask();
        if (value?.GetType() is { IsGenericType: true } type
            && type.GetGenericTypeDefinition() == typeof(ValueTask<>))
        {
            value = type.GetMethod("AsTask")!.Invoke(value, null);
        }
        if (value is not Task task) return value;
        await task;
        object? result = task.GetType().GetProperty("Result")?.GetValue(task);
        // The Task of an async method is a Task<T> of this type.
        bool isVoid = result?.GetType().FullName == "System.Threading.Tasks.VoidTaskResult";
        return isVoid ? null : result;
    }
}
