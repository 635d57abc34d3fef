# The checks of the R package. Source it after .ci/common.sh.
# shellcheck shell=bash disable=SC2154

install_r() {
  debian r-base-core r-base-dev r-cran-testthat r-cran-lintr libvulkan1 mesa-vulkan-drivers
}

# with_r_tests COMMAND...: with a real model and a Vulkan device, so that no test is skipped.
with_r_tests() {
  LANG=C.UTF-8 LLAMERO_TEST_MODEL=$real_model LLAMERO_TEST_VULKAN=1 \
    VK_DRIVER_FILES=/usr/share/vulkan/icd.d/lvp_icd.$(uname -m).json "$@"
}

# Installs the package around the test build's library. Then its linter, tests and examples, and ggmlR's own test.
r_package() {
  install_r
  local library=$tools/r-library reference=$PWD/../shared/reference/backend-buffers-test.R
  # R CMD build would leave out folders with these names.
  if find crates -type d | grep -E '/(check|chm|[^/]*[Oo]ld)$'; then fail "rename that folder"; fi
  R_INCLUDE_DIR=$(Rscript -e 'cat(R.home("include"))') cargo build --quiet --locked --workspace --lib --test e2e
  mkdir -p "$library"
  LLAMERO_R_ARCHIVE=$CARGO_TARGET_DIR/debug/libllamero_r.a \
    R CMD INSTALL --preclean --clean --library="$library" bindings/r >"$tools/last.log" 2>&1 ||
    { cat "$tools/last.log"; fail "the R package did not install"; }

  R_LIBS=$library with_r_tests Rscript - <<'R'
library(llamero)
print(lints <- lintr::lint_package("bindings/r"))
if (length(lints) > 0) stop("lintr complained")

results <- as.data.frame(testthat::test_dir("bindings/r/tests/testthat", reporter = "check",
                                            package = "llamero", load_package = "installed"))
if (any(results$skipped)) stop("a test was skipped")

for (page in tools::Rd_db("llamero")) {
  tools::Rd2ex(page, script <- tempfile())
  if (!file.exists(script)) stop("a help page has no example")
  capture.output(source(script, local = new.env()))
}
R
  if [ -f "$reference" ]; then
    R_LIBS=$library Rscript -e 'library(llamero)' \
      -e 'invisible(testthat::test_file(commandArgs(TRUE), reporter = "check", stop_on_failure = TRUE))' "$reference"
  else
    echo "NOT RUN: ggmlR's backend-buffers-test.R is not part of this repository"
  fi
}

# Builds the tarball and checks it outside the checkout, which compiles it in release mode. The package that the check
# installed is left in $tools/r-release.
r_tarball() {
  install_r
  local folder package=$PWD/bindings/r
  folder=$(mktemp -d)
  # The check would ask CRAN about cycles of dependencies. This gives it an empty repository instead.
  mkdir -p "$folder/src/contrib" && touch "$folder/src/contrib/PACKAGES"
  echo "options(repos = c(CRAN = 'file://$folder'))" >"$folder/profile.R"
  (
    cd "$folder" && R CMD build "$package" &&
      R_PROFILE_USER=$folder/profile.R with_r_tests R CMD check --no-manual llamero_*.tar.gz
  ) || fail "R CMD check failed; see $folder"
  if grep -E '^Status:.*(ERROR|WARNING)' "$folder/llamero.Rcheck/00check.log"; then fail "see $folder"; fi
  grep -q 'SKIP 0 ' "$folder/llamero.Rcheck/tests/testthat.Rout" || fail "a test was skipped; see $folder"
  rm -rf "$tools/r-release"
  mkdir -p "$tools/r-release"
  mv "$folder/llamero.Rcheck/llamero" "$tools/r-release/"
  rm -rf "$folder"
  echo "installed in $tools/r-release"
}
