library(testthat)
library(llamero)

test_check("llamero")
