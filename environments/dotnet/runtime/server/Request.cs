// A request that has been read.
using System.Net;

namespace Fissile;

sealed class Request(string method, string target, bool isHttp11, IPAddress peer)
{
    public string Method => method;
    public string Target => target;
    public IPAddress Peer => peer;
    public string Path { get; } = target.Split('?', 2)[0];

    /// <summary>The header lines, in order.</summary>
    public List<(string Name, string Value)> Fields { get; } = [];

    /// <summary>The same by name, with the values of a repeated name joined.</summary>
    public Dictionary<string, string> Headers { get; } = new(StringComparer.OrdinalIgnoreCase);

    public MemoryStream Body { get; } = new();
    public bool KeepAlive { get; private set; } = isHttp11;

    /// <summary>X-Fissile-Key, which is kept apart from what the function sees.</summary>
    public string? CallKey { get; private set; }

    public string? this[string name] => Headers.GetValueOrDefault(name);

    public void Add(string name, string value)
    {
        const StringComparison anyCase = StringComparison.OrdinalIgnoreCase;
        if (name.Equals("X-Fissile-Key", anyCase))
        {
            CallKey = value;
            return;
        }
        Fields.Add((name, value));
        if (!Headers.TryAdd(name, value))
        {
            Headers[name] += (name.Equals("Cookie", anyCase) ? "; " : ",") + value;
        }
        if (name.Equals("Connection", anyCase) && value.Contains("close", anyCase))
        {
            KeepAlive = false;
        }
    }

    /// <summary>Strings by name, with the values of a repeated name joined by commas.</summary>
    public Dictionary<string, object> Query()
    {
        Dictionary<string, object> query = new(StringComparer.OrdinalIgnoreCase);
        string text = target[Math.Min(Path.Length + 1, target.Length)..];
        foreach (string pair in text.Split('&', StringSplitOptions.RemoveEmptyEntries))
        {
            string[] parts = pair.Split('=', 2);
            string name = WebUtility.UrlDecode(parts[0]);
            string value = parts.Length > 1 ? WebUtility.UrlDecode(parts[1]) : "";
            if (!query.TryAdd(name, value)) query[name] = $"{query[name]},{value}";
        }
        return query;
    }
}
