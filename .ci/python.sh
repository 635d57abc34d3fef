# The checks of the Python package. Source it after .ci/common.sh.
# shellcheck shell=bash disable=SC2154

# Lays the package out in $stage, around the library that the Rust tests' build has compiled.
python_stage() {
  [ -x "$bin/pip" ] || python3 -m venv "$tools/python"
  "$bin/pip" install -q --disable-pip-version-check -r bindings/python/tests/requirements.txt
  # Naming a test gives the dependencies the features that the tests build them with.
  cargo build --quiet --workspace --locked --lib --test e2e
  stage=$CARGO_TARGET_DIR/python
  rm -rf "$stage"
  cp -r bindings/python/python "$stage"
  cp "$CARGO_TARGET_DIR/debug/libllamero_python.so" "$stage/llamero/_native.abi3.so"
}

# Linters, stubs and tests.
python_package() {
  local bin=$tools/python/bin stage
  python_stage
  "$bin/ruff" check --no-cache bindings/python
  "$bin/ruff" format --no-cache --check bindings/python
  "$bin/mypy" --cache-dir "$tools/mypy-package" --strict bindings/python/python
  # stubtest leaves a cache where it runs.
  (cd "$stage" && "$bin/python" -m mypy.stubtest llamero._native)
  PYTHONPATH=$stage "$bin/pytest" -q bindings/python/tests
}

# Replicas and stages on real Ray processes, some of which are killed.
python_cluster() {
  local bin=$tools/python/bin stage
  python_stage
  LLAMERO_YARD=${LLAMERO_YARD:-$tools/yard} PYTHONPATH=$stage "$bin/pytest" -q bindings/python/tests/cluster
}

# The release wheel, and then the last commit by its git URL, each in a fresh environment outside the checkout.
python_wheel() (
  local checkout=$PWD scratch wheels
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  unset PYTHONPATH
  [ -x "$tools/python/bin/pip" ] || python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install -q --disable-pip-version-check maturin
  "$tools/python/bin/maturin" build --quiet --release --locked --out "$scratch/wheels"
  wheels=("$scratch"/wheels/*.whl)
  [[ ${#wheels[@]} = 1 && ${wheels[0]} = *-cp310-abi3-* ]] || fail "expected one abi3 wheel, not ${wheels[*]}"

  cd "$scratch" || exit
  python_installs from-wheel "${wheels[0]}"
  python_installs from-git "git+file://$checkout"
)

# python_installs FOLDER REQUIREMENT: a real model answers through the module and through the command.
python_installs() {
  local model=$real_model question="What is the capital of France?" answer
  python3 -m venv "$1"
  "$1/bin/pip" install -q --disable-pip-version-check "$2"
  "$1/bin/python" - "$model" "$question" <<'END'
import pathlib, sys
import llamero

folder = pathlib.Path(llamero.__file__).parent
assert folder.is_relative_to(sys.prefix) and (folder / "py.typed").exists() and (folder / "_native.pyi").exists()
model = llamero.Model(sys.argv[1], context=512)
answer = model.chat(sys.argv[2], temperature=0, max_tokens=32).result().text
assert "Paris" in answer, answer
assert model.embed(answer).shape == (1, 576)
END
  answer=$("$1/bin/llamero" run -hf "$model" -p "$question" --temp 0 -n 32 -c 512)
  [[ $answer = *Paris* ]] || fail "the command of $2 answered: $answer"
  echo "$2 installs and runs"
}
