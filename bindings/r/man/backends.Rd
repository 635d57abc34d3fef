\name{backends}
\alias{backends}
\alias{ggml_backend_cpu_init}
\alias{ggml_backend_cpu_set_n_threads}
\alias{ggml_backend_free}
\alias{ggml_backend_get_device}
\alias{ggml_backend_init_best}
\alias{ggml_backend_init_by_name}
\alias{ggml_backend_init_by_type}
\alias{ggml_backend_name}
\alias{ggml_backend_synchronize}
\alias{ggml_get_n_threads}
\alias{ggml_set_n_threads}
\alias{ggml_set_omp_threads}
\title{Back ends and threads}
\description{
A back end computes on one \link[=devices]{device}. \code{ggml_backend_init_best} takes a discrete GPU, else an
integrated one, else the CPU. Every computation has finished when its call returns, so there is nothing to
synchronize.

\code{ggml_set_n_threads}, or \code{ggml_set_omp_threads}, sets the threads of \code{\link{ggml_graph_compute}} and
of later CPU back ends. The default is one for each core. A scheduler keeps the threads that its back ends had when
it was made.
}
\usage{
ggml_backend_cpu_init()
ggml_backend_cpu_set_n_threads(backend, n_threads)
ggml_backend_free(backend)
ggml_backend_get_device(backend)
ggml_backend_init_best()
ggml_backend_init_by_name(name, params = NULL)
ggml_backend_init_by_type(type, params = NULL)
ggml_backend_name(backend)
ggml_backend_synchronize(backend)
ggml_get_n_threads()
ggml_set_n_threads(n_threads)
ggml_set_omp_threads(n)
}
\arguments{
  \item{backend}{A back end.}
  \item{n_threads, n}{The number of threads.}
  \item{name}{A device's name.}
  \item{type}{A device type, such as \code{\link{ggml_backend_device_type_gpu}()}.}
  \item{params}{Accepted for compatibility.}
}
\value{
The \code{init} functions return a back end, or \code{NULL} if there is no such device.
}
\examples{
backend <- ggml_backend_cpu_init()
ggml_backend_cpu_set_n_threads(backend, 2)
ggml_backend_name(backend)
ggml_backend_free(backend)
}
