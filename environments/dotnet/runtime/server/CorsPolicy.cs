// Records what a function's SetCorsPolicy allows, and puts that in responses.
using Fission.DotNet.Common;

namespace Fissile;

sealed class CorsPolicy : ICorsPolicy
{
    private const string Any = "*";

    private readonly List<string> origins = [];
    private readonly List<string> methods = [];
    private readonly List<string> headers = [];
    private bool credentials;

    public void WithOrigin(string[] origin) => Add(origins, origin);
    public void WithMethod(string[] method) => Add(methods, method);
    public void WithHeader(string[] header) => Add(headers, header);
    public void AllowAnyOrigin() => origins.Add(Any);
    public void AllowAnyMethod() => methods.Add(Any);
    public void AllowAnyHeader() => headers.Add(Any);
    public void AllowCredentials() => credentials = true;

    public Response Preflight(Request request)
    {
        Response response = Allow(request, Response.Empty());
        if (methods.Count > 0) response.With("Access-Control-Allow-Methods", Join(methods));
        if (headers.Count > 0) response.With("Access-Control-Allow-Headers", Join(headers));
        return response;
    }

    public Response Allow(Request request, Response response)
    {
        if (origins.Count == 0) return response;
        string? origin = request["Origin"];
        // Browsers take one origin and no list, so of several the caller's own is named.
        string? allowed = origins.Contains(Any) ? Any
            : origins is [string only] ? only
            : origins.Find(each => each.Equals(origin, StringComparison.OrdinalIgnoreCase));
        if (allowed != Any && origins.Count > 1) response.With("Vary", "Origin");
        if (allowed is null) return response;
        if (credentials) response.With("Access-Control-Allow-Credentials", "true");
        return response.With("Access-Control-Allow-Origin", allowed);
    }

    private static string Join(List<string> values) =>
        values.Contains(Any) ? Any : string.Join(", ", values);

    private static void Add(List<string> list, string[] values)
    {
        if (values.Any(value => value is null || value.Any(char.IsControl)))
        {
            throw new ArgumentException("A CORS value is null or holds a control character.");
        }
        list.AddRange(values.Except(list).ToArray());
    }
}
