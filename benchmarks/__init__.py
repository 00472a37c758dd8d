"""Scripts that compare yolo-deploy with other tools, and that run the checks that need a GPU."""
