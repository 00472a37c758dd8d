from yolo_deploy.cli import main

main()
