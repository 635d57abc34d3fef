\name{ggml_version}
\alias{ggml_version}
\alias{ggml_is_available}
\alias{ggml_test}
\alias{ggml_time_init}
\alias{ggml_time_ms}
\alias{ggml_time_us}
\title{Version, self-test and clock}
\description{
\code{ggml_version} is this package's version. \code{ggml_test} computes a small graph. The clock is steady, and
starts when it is first used.
}
\usage{
ggml_is_available()
ggml_test()
ggml_time_init()
ggml_time_ms()
ggml_time_us()
ggml_version()
}
\value{
A string, \code{TRUE} or \code{FALSE}, or a time in milliseconds or microseconds.
}
\examples{
start <- ggml_time_us()
ggml_test()
ggml_time_us() - start
}
