"""Why did my image classifier say teapot rather than vase?"""
