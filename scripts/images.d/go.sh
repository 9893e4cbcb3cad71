# shellcheck shell=bash
# The test cluster's stand-in for packaging/images/go-builder.Dockerfile. It has no C compiler and no git.

go_builder() {
  local goroot tools
  goroot=$(go env GOROOT)
  tools=$(go env GOTOOLDIR)
  userland
  mkdir "${root:?}/usr/local/go"
  tar -C "$goroot" -ch --exclude=src/cmd --exclude=testdata --exclude='*_test.go' \
    VERSION go.env bin/go pkg/include src "${tools#"$goroot"/}"/{asm,compile,link} |
    tar -C "$root/usr/local/go" -x
  ln -s /usr/local/go/bin/go "$root/usr/local/bin/go"
  # Go's own releases are static, but a distribution's may not be.
  if ldd "$goroot/bin/go" &>/dev/null; then libraries_of "$goroot/bin/go"; fi
  builder_files go
}

image go-builder "$(go env GOROOT)/VERSION" scripts/images.d/go.sh environments/go/builder
