"""Building C# sources, with and without a project, and running the result."""

import io
import zipfile

import pytest

LIBRARY = 'public static class Words { public static string Hello => "hello"; }'
FUNCTION = """using Fission.DotNet.Common;
public class MyFunction { public string Execute(FissionContext context) => Words.Hello; }
"""


def project(items="", framework="<TargetFramework>net8.0</TargetFramework>"):
    return f"""<Project Sdk="Microsoft.NET.Sdk">
        <PropertyGroup>{framework}</PropertyGroup><ItemGroup>{items}</ItemGroup></Project>"""


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


@pytest.fixture
def run(start):
    def load(built):
        instance = start()
        instance.load(built.package)
        return instance

    return load


@pytest.fixture(scope="module")
def library(build):
    """An assembly that is not called what a function's is."""
    package = build(LIBRARY).package
    return (package / "Fissile.Function.dll").read_bytes().replace(b"e.Function", b"e.Wordlist")


def test_the_hello_example_builds_silently_to_the_same_bytes(build, run, examples):
    source = {"hello.cs": (examples / "hello.cs").read_bytes()}
    built = build(source)
    assert built.log == ""
    assert run(built).request().text == "Hello, world!\n"
    assert contents(built.package) == contents(build(source).package)


def test_the_greeter_example_builds_silently(build, run, examples):
    built = build(examples / "greeter")
    assert built.log == ""
    answer = run(built).request("/?language=fr", "POST", "Zoé".encode())
    assert answer.json == {"language": "fr", "greeting": "Bonjour, Zoé!"}


def test_loose_files_build_with_their_assemblies_and_data(build, run, library):
    source = """using Fission.DotNet.Common;
        namespace Shop;
        class Only { public string Execute(FissionContext c) => Words.Hello + Data.D; }"""
    built = build(
        {
            'app/-a "b"; é,*.cs': source.replace("\n", "\r\n").encode("utf-8-sig"),
            "app/@lib/Data.cs": 'class Data { public static string D => File.ReadAllText("d"); }',
            "app/d": " data",
            "app/lib/Fissile.Wordlist.dll": library,
            "app/obj/Debug/Stale.cs": "stale",
            "__MACOSX/app/._Data.cs": "\0",
        }
    )
    assert run(built).request().text == "hello data"
    assert set(contents(built.package)) == {"Fissile.Function.dll", "d", "lib/Fissile.Wordlist.dll"}


def test_a_solution_builds_offline_however_it_names_the_contract(build, run, library):
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr("lib/net8.0/Fissile.Wordlist.dll", library)
        archive.writestr(
            "Wordlist.nuspec",
            "<package><metadata><id>Wordlist</id><version>1.0.0</version><authors>a</authors>"
            "<description>a</description></metadata></package>",
        )
    built = build(
        {
            "global.json": '{ "sdk": { "version": "6.0.100" } } // pinned',
            "nuget.config": '<configuration><packageSources><clear /><add key="own" value="feed" />'
            "</packageSources></configuration>",
            "feed/Wordlist.1.0.0.nupkg": package.getvalue(),
            "A.Tests/A.Tests.csproj": project(
                '<PackageReference Include="Microsoft.NET.Test.Sdk"/>'
            ),
            "Core/Core.csproj": project(
                """<PackageReference Include="Fission.DotNet.Common" Version="1.1.0" />
                <ProjectReference Include="../Fission.DotNet.Common/Fission.DotNet.Common.csproj"/>
                """,
                "<TargetFrameworks>netstandard2.0;net8.0</TargetFrameworks>",
            ),
            "Core/Core.cs": "public class Core { public Fission.DotNet.Common.ILogger Log; }",
            "Web/Web.csproj": project(
                """<Reference Include="Fission.DotNet.Common">
                  <HintPath>./Fission.DotNet.Common.dll</HintPath></Reference>
                <PackageReference Include="System.Text.Json" Version="8.0.0" />
                <PackageReference Include="Wordlist" Version="1.0.0"
                  Condition="'$(TargetFramework)' == 'net8.0'" />
                <ProjectReference Include="..\\Core\\Core.csproj" />"""
            ),
            "Web/MyFunction.cs": FUNCTION.replace("Words.Hello", 'Words.Hello + " " + new Core()'),
            "Web/obj/project.assets.json": "stale",
        }
    )
    assert built.log == "Building Web/Web.csproj\n"
    assert run(built).request().text == "hello Core"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a.cs": "", "lib/é, b.cs": FUNCTION}, "lib/é, b.cs(2,76): error CS0103: The name"),
        ({"a.csproj": project(), "lib/é.cs": FUNCTION}, "lib/é.cs(2,76): error CS0103: The name"),
        ({"notes.txt": ""}, "The source has no .cs file"),
    ],
    ids=["csc", "project", "nothing"],
)
def test_a_failure_is_one_line_that_names_the_cause(build, source, message):
    built = build(source)
    assert built.status == 1
    assert [line[: len(message)] for line in built.log.splitlines()] == [message]


@pytest.mark.parametrize("audit", ["", "<NuGetAudit>true</NuGetAudit>"])
def test_the_audit_is_off_unless_the_project_asks_for_it(build, audit):
    report = """</ItemGroup><Target Name="Report" BeforeTargets="Build">
        <Warning Text="audit: $(NuGetAudit)" /></Target><ItemGroup>"""
    built = build({"a.csproj": project(report, framework=audit), "a.cs": LIBRARY})
    assert f"audit: {'true' if audit else 'false'}" in built.log
