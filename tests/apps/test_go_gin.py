"""A Gin server in cmd/, with templates and static files, that knows nothing of Fissile."""

import pytest

from tests.e2e.building import folder_of, text_of

pytestmark = [pytest.mark.slow, pytest.mark.one_machine("it needs a registry")]

SOURCE = {
    "go.mod": "module example.com/shop\ngo 1.22\nrequire github.com/gin-gonic/gin v1.10.0\n",
    "templates/home.html": "<h1>{{.}}</h1>",
    "static/a.css": "a {}",
    "cmd/shop/main.go": """package main

        import "github.com/gin-gonic/gin"

        func main() {
            router := gin.Default()
            router.LoadHTMLGlob("templates/*")
            router.Static("/static", "static")
            router.GET("/", func(c *gin.Context) { c.HTML(200, "home.html", c.Query("word")) })
            router.POST("/order", func(c *gin.Context) {
                file, _ := c.FormFile("file")
                c.Redirect(303, "/?word="+c.PostForm("word")+"-"+file.Filename)
            })
            router.Run()
        }""",
}
FORM = (
    b'--cut\r\nContent-Disposition: form-data; name="word"\r\n\r\ntea\r\n'
    b'--cut\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n'
    b"\r\n--cut--\r\n"
)


@pytest.mark.parametrize("procfile", [{}, {"Procfile": "web: shop\n"}], ids=["found", "Procfile"])
def test_pages_files_a_form_an_upload_and_a_redirect(server, name, procfile):
    server.cli("deploy", folder_of(server, SOURCE | procfile), "--name", name)
    assert text_of(server, f"/{name}/static/a.css") == "a {}"
    kind = {"Content-Type": "multipart/form-data; boundary=cut"}
    status, headers, _ = server.get(f"/{name}/order", method="POST", body=FORM, headers=kind)
    assert (status, headers["Location"]) == (303, f"/{name}/?word=tea-a.txt")
    assert text_of(server, headers["Location"]) == "<h1>tea-a.txt</h1>"
