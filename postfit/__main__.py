from postfit.cli import app

app(prog_name="postfit")
