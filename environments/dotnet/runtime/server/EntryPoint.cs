// Finds the class that an entry point names.
namespace Fissile;

static class EntryPoint
{
    private const string DefaultClass = "MyFunction";
    private const string OlderClass = "FissionFunction";

    public static Library.Class Find(List<Library> libraries, string entryPoint)
    {
        string name = entryPoint;
        if (entryPoint.Split(':') is [string assembly, string space, string simple])
        {
            string wanted = assembly.HasExtension(".dll") ? assembly[..^4] : assembly;
            // A source without a project has no name for its assembly.
            if (libraries.Find(each => each.Name == wanted) is Library only) libraries = [only];
            name = space == "" ? simple : $"{space}.{simple}";
        }
        // Dependencies are large, and may have classes with any name.
        List<Library> own = libraries.FindAll(library => library.UsesContract);
        List<Library.Class> classes = ClassesOf(own.Count > 0 ? own : libraries);
        List<Library.Class> functions = classes.FindAll(each => each.HasExecute);

        Library.Class? found = name == ""
            ? Default(classes)
            : Named(classes, name)
                ?? Default(classes.FindAll(each => each.Library.Name == name))
                ?? Named(ClassesOf(libraries), name)
                // There, the entry point was the name of a source file.
                ?? (functions.Count <= 1 ? Named(classes, OlderClass) : null);
        if (found is not null) return found;

        string missing = $"The package has no class {(name == "" ? DefaultClass : name)}";
        throw new LoadError(functions.Count == 0
            ? $"{missing}, and none with a method Execute."
            : $"{missing}. Give one of these as the entry point: {List(functions)}.");
    }

    private static Library.Class? Default(List<Library.Class> classes) =>
        Named(classes, DefaultClass)
        ?? Named(classes, OlderClass)
        ?? (classes.FindAll(each => each.HasExecute) is [var only] ? only : null);

    private static Library.Class? Named(List<Library.Class> classes, string name)
    {
        List<Library.Class> matches = classes.FindAll(each => each.FullName == name);
        if (matches.Count == 0) matches = classes.FindAll(each => each.Name == name);
        if (matches.Count <= 1) return matches.FirstOrDefault();
        var choices = matches.Select(each => $"{each.Library.Name}:{each.Namespace}:{each.Name}");
        bool distinct = matches.DistinctBy(each => each.FullName).Count() == matches.Count;
        throw new LoadError(
            $"Several classes are named {name}. Give one of these as the entry point: "
            + $"{(distinct ? List(matches) : string.Join(", ", choices))}.");
    }

    private static List<Library.Class> ClassesOf(List<Library> libraries) =>
        libraries.SelectMany(library => library.Classes()).ToList();

    private static string List(List<Library.Class> classes) =>
        string.Join(", ", classes.Select(each => each.FullName).Order());
}
