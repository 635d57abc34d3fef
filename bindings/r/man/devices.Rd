\name{devices}
\alias{devices}
\alias{ggml_backend_dev_buffer_type}
\alias{ggml_backend_dev_by_name}
\alias{ggml_backend_dev_by_type}
\alias{ggml_backend_dev_count}
\alias{ggml_backend_dev_description}
\alias{ggml_backend_dev_get}
\alias{ggml_backend_dev_get_props}
\alias{ggml_backend_dev_host_buffer_type}
\alias{ggml_backend_dev_init}
\alias{ggml_backend_dev_memory}
\alias{ggml_backend_dev_name}
\alias{ggml_backend_dev_supports_buft}
\alias{ggml_backend_dev_supports_op}
\alias{ggml_backend_dev_type}
\alias{ggml_backend_device_type_accel}
\alias{ggml_backend_device_type_cpu}
\alias{ggml_backend_device_type_gpu}
\alias{ggml_backend_device_type_igpu}
\alias{ggml_backend_load_all}
\alias{ggml_backend_reg_by_name}
\alias{ggml_backend_reg_count}
\alias{ggml_backend_reg_dev_count}
\alias{ggml_backend_reg_dev_get}
\alias{ggml_backend_reg_get}
\alias{ggml_backend_reg_name}
\title{Devices}
\description{
The GPUs, with names such as \code{Vulkan0}, \code{CUDA0} and \code{Metal0}, and last the \code{CPU}. A registry
holds the devices of one API. The first call loads the GPU drivers.
}
\usage{
ggml_backend_dev_buffer_type(device)
ggml_backend_dev_by_name(name)
ggml_backend_dev_by_type(type)
ggml_backend_dev_count()
ggml_backend_dev_description(device)
ggml_backend_dev_get(index)
ggml_backend_dev_get_props(device)
ggml_backend_dev_host_buffer_type(device)
ggml_backend_dev_init(device, params = NULL)
ggml_backend_dev_memory(device)
ggml_backend_dev_name(device)
ggml_backend_dev_supports_buft(device, buft)
ggml_backend_dev_supports_op(device, op)
ggml_backend_dev_type(device)
ggml_backend_device_type_accel()
ggml_backend_device_type_cpu()
ggml_backend_device_type_gpu()
ggml_backend_device_type_igpu()
ggml_backend_load_all()
ggml_backend_reg_by_name(name)
ggml_backend_reg_count()
ggml_backend_reg_dev_count(reg)
ggml_backend_reg_dev_get(reg, index)
ggml_backend_reg_get(index)
ggml_backend_reg_name(reg)
}
\arguments{
  \item{device}{A device.}
  \item{reg}{A registry.}
  \item{index}{A position, from 0.}
  \item{name}{A name, in either case.}
  \item{type}{What a \code{ggml_backend_device_type_*} function returns.}
  \item{op}{The result of an op.}
  \item{buft}{A buffer type.}
  \item{params}{Accepted for compatibility.}
}
\value{
A search that finds nothing returns \code{NULL}, as does \code{ggml_backend_dev_host_buffer_type}.
\code{ggml_backend_dev_init} returns a back end. Memory is \code{free} and \code{total} bytes; for the CPU both are
what is available.
}
\examples{
for (index in seq_len(ggml_backend_dev_count()) - 1) {
  device <- ggml_backend_dev_get(index)
  cat(ggml_backend_dev_name(device), ggml_backend_dev_description(device), fill = TRUE)
}
}
