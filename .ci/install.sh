# The ways of installing the binary. Source it after .ci/common.sh.
# shellcheck shell=bash disable=SC2154

# The last commit, by its git URL. The binary is left in $tools/from-git/bin.
install_from_git() (
  local url=file://$PWD
  cd "$(mktemp -d)" && trap 'rm -rf "$PWD"' EXIT
  cargo install --quiet --force --locked --git "$url" llamero --root "$tools/from-git"
  answers "$tools/from-git/bin/llamero"
)

# The files that `cargo publish` would upload. A folder of them and their dependencies stands in for the registry.
install_from_packages() (
  local scratch package name
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cargo package --quiet --locked --no-verify --allow-dirty --target-dir "$scratch"
  cargo vendor --quiet --locked --respect-source-config --versioned-dirs "$scratch/registry"
  cd "$scratch" || exit
  for package in package/*.crate; do
    name=$(basename "$package" .crate)
    tar -xzf "$package" -C registry
    echo "{\"files\": {}, \"package\": \"$(sha256sum "$package" | cut -d' ' -f1)\"}" >"registry/$name/.cargo-checksum.json"
  done
  cargo install --quiet --locked llamero --root "$scratch" --target-dir "$scratch/target" \
    --config 'source.crates-io.replace-with="packaged"' --config "source.packaged.directory='$scratch/registry'"
  answers bin/llamero
)

# answers BINARY: the README's first command.
answers() {
  local answer
  answer=$("$1" run -hf "$real_model" -p "What is the capital of France?" --seed 1)
  [[ $answer = *Paris* ]] || fail "$1 answered: $answer"
  echo "$1: $answer"
}
