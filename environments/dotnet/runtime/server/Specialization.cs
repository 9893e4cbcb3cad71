// The request to load a function, parsed from the body of a specialize call.
using System.Text;
using System.Text.Json;

namespace Fissile;

/// <param name="Location">The package: one file, or a folder.</param>
/// <param name="FileName">What the user calls a single file; empty if unknown.</param>
/// <param name="Key">What calls must have from now on; empty if anyone may call.</param>
sealed record Specialization(
    string Location,
    string EntryPoint,
    string FileName,
    string Uid,
    string Key,
    bool LogMarks,
    Dictionary<string, string?> Variables,
    Command? Command)
{
    public static Specialization Parse(byte[] body, int version, string codeFolder)
    {
        string text = Encoding.UTF8.GetString(body);
        try
        {
            using var json = JsonDocument.Parse(version == 1 && text.Trim() == "" ? "{}" : text);
            return From(json.RootElement, version, codeFolder);
        }
        catch (Exception error) when (error is JsonException or InvalidOperationException)
        {
            throw new Refusal(400, $"The specialize request is not JSON: {error.Message}");
        }
    }

    private static Specialization From(JsonElement fields, int version, string codeFolder)
    {
        if (fields.ValueKind != JsonValueKind.Object)
        {
            throw new Refusal(400, "The specialize request is not a JSON object.");
        }
        string location = version == 1 ? "user" : Text(fields, "filepath");
        if (location == "") throw new Refusal(400, "The specialize request has no \"filepath\".");
        JsonElement? metadata = Member(fields, "FunctionMetadata", JsonValueKind.Object);
        return new(
            Path.Combine(codeFolder, location),
            Text(fields, "functionName").Trim(),
            Text(fields, "fileName"),
            metadata is null ? "" : Text(metadata.Value, "uid"),
            Text(fields, "key"),
            IsTrue(fields, "logMarks"),
            VariablesIn(fields),
            CommandIn(fields));
    }

    private static Command? CommandIn(JsonElement fields)
    {
        string[] words = Member(fields, "command", JsonValueKind.Array) is JsonElement list
            ? [.. list.EnumerateArray().Select(word => word.GetString() ?? "")]
            : [];
        return words is [] ? null : new(words, Text(fields, "directory"));
    }

    private static Dictionary<string, string?> VariablesIn(JsonElement fields)
    {
        Dictionary<string, string?> variables = [];
        if (Member(fields, "env", JsonValueKind.Object) is not JsonElement env) return variables;
        foreach (JsonProperty variable in env.EnumerateObject())
        {
            (string name, JsonElement value) = (variable.Name, variable.Value);
            if (name == "" || name.Contains('=') || value.ValueKind != JsonValueKind.String
                || (name + value.GetString()).Contains('\0'))
            {
                throw new Refusal(400, $"\"{name}\" in \"env\" is not a valid variable.");
            }
            variables[name] = value.GetString();
        }
        return variables;
    }

    private static bool IsTrue(JsonElement fields, string name) =>
        fields.TryGetProperty(name, out JsonElement value) && value.ValueKind == JsonValueKind.True;

    private static string Text(JsonElement fields, string name) =>
        Member(fields, name, JsonValueKind.String)?.GetString() ?? "";

    private static JsonElement? Member(JsonElement fields, string name, JsonValueKind kind)
    {
        if (!fields.TryGetProperty(name, out JsonElement value)) return null;
        if (value.ValueKind == JsonValueKind.Null) return null;
        if (value.ValueKind == kind) return value;
        throw new Refusal(400, $"\"{name}\" in the specialize request has the wrong type.");
    }
}
