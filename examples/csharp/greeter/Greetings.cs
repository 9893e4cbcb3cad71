// The greetings, read once from a file in the package.
using System.ComponentModel.DataAnnotations;
using System.Text.Json;

namespace Greeter;

public class Greetings
{
    private readonly Dictionary<string, string> words =
        JsonSerializer.Deserialize<Dictionary<string, string>>(File.ReadAllText("greetings.json"))!;

    public string For(string name, string language) =>
        words.TryGetValue(language, out string? word)
            ? $"{word}, {name}!"
            : throw new ValidationException($"There is no greeting in \"{language}\".");
}
