\name{vulkan}
\alias{vulkan}
\alias{ggml_vulkan_available}
\alias{ggml_vulkan_backend_name}
\alias{ggml_vulkan_device_count}
\alias{ggml_vulkan_device_description}
\alias{ggml_vulkan_device_memory}
\alias{ggml_vulkan_free}
\alias{ggml_vulkan_init}
\alias{ggml_vulkan_is_backend}
\alias{ggml_vulkan_list_devices}
\alias{ggml_vulkan_status}
\title{Vulkan devices}
\description{
The \link{devices} that Vulkan reaches. \code{ggml_vulkan_available} says whether there is one.
}
\usage{
ggml_vulkan_available()
ggml_vulkan_backend_name(backend)
ggml_vulkan_device_count()
ggml_vulkan_device_description(device = 0L)
ggml_vulkan_device_memory(device = 0L)
ggml_vulkan_free(backend)
ggml_vulkan_init(device = 0L)
ggml_vulkan_is_backend(backend)
ggml_vulkan_list_devices()
ggml_vulkan_status()
}
\arguments{
  \item{backend}{A back end.}
  \item{device}{A Vulkan device's position, from 0.}
}
\value{
\code{ggml_vulkan_init} returns a back end. Memory is a list of \code{free} and \code{total} bytes. Each listed
device is a list of \code{index}, \code{name}, \code{free_memory} and \code{total_memory}.
}
\examples{
ggml_vulkan_status()
if (ggml_vulkan_available()) ggml_vulkan_backend_name(ggml_vulkan_init(0))
}
