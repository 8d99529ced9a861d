"""What `import gipl` offers."""
