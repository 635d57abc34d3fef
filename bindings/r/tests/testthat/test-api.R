# A line that is gone from api.txt breaks users.
test_that("the exports and their arguments are as recorded", {
  describe <- function(name) {
    value <- getExportedValue("llamero", name)
    if (!is.function(value)) return(paste(name, "=", deparse1(value)))
    defaults <- vapply(formals(value), deparse1, "")
    paste0(name, "(", paste0(names(defaults), ifelse(nzchar(defaults), " = ", ""), defaults, collapse = ", "), ")")
  }
  lines <- vapply(sort(getNamespaceExports("llamero"), method = "radix"), describe, "", USE.NAMES = FALSE)
  if (nzchar(Sys.getenv("LLAMERO_UPDATE_SNAPSHOTS"))) writeLines(lines, test_path("api.txt"))
  expect_identical(lines, readLines(test_path("api.txt")))
})
