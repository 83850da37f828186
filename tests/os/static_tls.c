/* A library that needs a little of glibc's spare static TLS. */
static _Thread_local __attribute__((tls_model("initial-exec"))) char bytes[8];

char *own_bytes(void)
{
    return bytes;
}
