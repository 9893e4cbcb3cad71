// A key that callers must know.
using System.Security.Cryptography;
using System.Text;

namespace Fissile;

sealed class Secret(string text)
{
    private readonly byte[] wanted = Encoding.UTF8.GetBytes(text);

    public bool Matches(string? offered) =>
        CryptographicOperations.FixedTimeEquals(Encoding.UTF8.GetBytes(offered ?? ""), wanted);
}
