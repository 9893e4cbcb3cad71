// Builds a source that has a .csproj, with `dotnet publish`.
using System.Diagnostics;
using System.Text.Json;
using System.Text.Json.Nodes;
using System.Text.RegularExpressions;

namespace Fissile;

/// <param name="Name">The .csproj, relative to the source's root.</param>
sealed record Project(string Root, string Name)
{
    /// <summary>These win over what the project says.</summary>
    private static readonly string[] Properties =
    [
        // The result is loaded into the runtime's process. Each of these would download a pack.
        "UseAppHost=false", "SelfContained=false", "PublishSelfContained=false",
        "RuntimeIdentifier=", "RuntimeIdentifiers=", "PublishAot=false", "PublishTrimmed=false",
        "PublishSingleFile=false", "PublishReadyToRun=false", "IsTrimmable=false",
        "IsAotCompatible=false", "EnableTrimAnalyzer=false", "EnableAotAnalyzer=false",
        "EnableSingleFileAnalyzer=false", "DisableTransitiveFrameworkReferenceDownloads=true",
        // There is one framework to build for, which framework.targets fills in.
        "TargetFrameworks=",
        "MSBuildEnableWorkloadResolver=false",
    ];

    public string Folder => Path.GetDirectoryName(Path.Join(Root, Name))!;

    /// <summary>The first project that is neither a test nor a part of another.</summary>
    public static Project? Choose(string root, List<string> files)
    {
        var texts = files
            .Where(file => file.HasExtension(".csproj"))
            .Where(file => Path.GetFileNameWithoutExtension(file) != Library.Contract)
            .Select(file => (File: file, Text: File.ReadAllText(Path.Join(root, file))))
            .ToList();
        if (texts.Count == 0) return null;
        var products = texts.FindAll(each => !each.Text.Contains("Microsoft.NET.Test.Sdk"));
        bool IsPart(string file) => products.Any(other => other.File != file && Regex.IsMatch(
            other.Text, $"""ProjectReference[^>]*["'/\\]{Regex.Escape(Path.GetFileName(file))}"""));
        string name = products.Select(each => each.File).FirstOrDefault(file => !IsPart(file))
            ?? texts[0].File;
        if (texts.Count > 1) Console.WriteLine($"Building {name}");
        return new(root, name);
    }

    /// <param name="files">All of the source.</param>
    public bool Publish(Sdk sdk, List<string> files, string output)
    {
        foreach (string file in files)
        {
            string path = Path.Join(Root, file);
            if (Path.GetFileName(file) == "global.json") UnpinSdk(path, file);
            // MSBuild goes by time stamps, and would take what was compiled elsewhere for new.
            var obj = new DirectoryInfo(Path.Join(Path.GetDirectoryName(path), "obj"));
            if (file.HasExtension(".csproj") && obj.Exists && PackageFiles.IsIntermediate(obj))
            {
                obj.Delete(recursive: true);
            }
        }
        string builder = Path.GetDirectoryName(Library.Home)!;
        ProcessStartInfo command = Sdk.Command(Root,
        [
            "publish", $"./{Name}", "--configuration", "Release", "--disable-build-servers",
            "-maxCpuCount:1", "-verbosity:quiet", "-nologo", "-terminalLogger:off",
            "-consoleLoggerParameters:NoSummary",
            .. Properties.Select(property => $"-property:{property}"),
            Property("PublishDir", $"{output}/"),
            Property("PathMap", Sdk.PathMap(Root)),
            Property("FissileLibraries", Library.Home),
            Property("FissileMajor", $"{Environment.Version.Major}"),
            Property("FissileFramework", sdk.References),
            Property("BeforeTargetFrameworkInferenceTargets", $"{builder}/framework.targets"),
            Property("CustomAfterMicrosoftCommonTargets", $"{builder}/references.targets"),
        ]);
        ConfigureNuGet(command, ownFeeds: files.Any(file => file.HasExtension("nuget.config")));

        // MSBuild gives full paths, and ends each message with its project.
        var suffix = new Regex($@" \[{Regex.Escape(Root)}/.*\]$");
        return 0 == Sdk.Run(
            command, line => Console.WriteLine(suffix.Replace(line, "").Replace($"{Root}/", "")));
    }

    private static string Property(string name, string value) => $"-property:{name}="
        + string.Concat(value.Select(c => "%;,\"$@'".Contains(c) ? $"%{(int)c:X2}" : $"{c}"));

    private static void ConfigureNuGet(ProcessStartInfo command, bool ownFeeds)
    {
        // It needs the network. As a variable, this yields to the project's own setting.
        command.Environment.TryAdd("NuGetAudit", "false");

        // NuGet would look for older versions' files to move, under a lock that it keeps in /tmp
        // whatever TMPDIR says.
        string home = Environment.GetFolderPath(Environment.SpecialFolder.UserProfile);
        string migrations = Path.Join(home, ".local/share/NuGet/Migrations");
        Directory.CreateDirectory(migrations);
        File.WriteAllText(Path.Join(migrations, "1"), "");

        // The cache goes by name and version, which a source's own feed may give to other bytes.
        string? cache = Environment.GetEnvironmentVariable("FISSILE_BUILD_CACHE");
        if (ownFeeds || string.IsNullOrEmpty(cache)) return;
        command.Environment.TryAdd("NUGET_PACKAGES", Path.Join(cache, "nuget/packages"));
        // Builds that share packages must share the locks on them.
        command.Environment.TryAdd("NUGET_SCRATCH", Path.Join(cache, "nuget/scratch"));
    }

    /// <summary>There is one SDK here, whichever the author had.</summary>
    private static void UnpinSdk(string path, string name)
    {
        var lenient = new JsonDocumentOptions
        {
            AllowTrailingCommas = true,
            CommentHandling = JsonCommentHandling.Skip,
        };
        try
        {
            if (JsonNode.Parse(File.ReadAllText(path), null, lenient) is JsonObject settings
                && settings.Remove("sdk"))
            {
                File.WriteAllText(path, settings.ToJsonString());
            }
        }
        catch (JsonException error)
        {
            throw new BuildError($"{name} is not JSON: {error.Message}");
        }
    }
}
